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


class SelfAttention(nn.Module):
    """It finds its function as transformers' modules do, and gives four copies side by side."""

    is_causal = False

    def forward(self, x):
        from transformers.modeling_utils import ALL_ATTENTION_FUNCTIONS

        heads = x.unsqueeze(1)
        y, _ = ALL_ATTENTION_FUNCTIONS["sdpa"](self, heads, heads, heads, None)
        return y.squeeze(2).repeat(1, 1, 4)
