"""Small PyTorch models. The release guard's pickles name these classes, so they must stay here."""

from torch import nn


class GatedMlp(nn.Module):
    def __init__(self, width=4, hidden=6):
        super().__init__()
        self.gate_proj = nn.Linear(width, hidden)
        self.up_proj = nn.Linear(width, hidden)
        self.down_proj = nn.Linear(hidden, width)
        self.act_fn = nn.SiLU()

    def forward(self, x):
        return self.down_proj(self.act_fn(self.gate_proj(x)) * self.up_proj(x))
