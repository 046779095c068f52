"""Modules for the tests of standalone models."""

import torch
from torch import nn


class Function(nn.Module):
    """`function` gets the module first, and so its `members`."""

    def __init__(self, function, **members):
        super().__init__()
        self.function = function
        for name, member in members.items():
            if isinstance(member, torch.Tensor):
                self.register_buffer(name, member)
            else:
                setattr(self, name, member)

    def forward(self, x):
        return self.function(self, x)


class Encoder(nn.Module):
    """From tokens to one vector for each text, through all that a real encoder has."""

    def __init__(self, words=50, width=16, positions=20):
        super().__init__()
        torch.manual_seed(0)
        self.words, self.positions = nn.Embedding(words, width), nn.Embedding(positions, width)
        self.project, self.norm = nn.Linear(width, 3 * width), nn.LayerNorm(width)
        self.up, self.down = nn.Linear(width, 2 * width), nn.Linear(2 * width, width)
        self.eval()

    def forward(self, tokens, mask):
        x = self.words(tokens) + self.positions.weight[: tokens.shape[1]]
        heads = self.project(x).unflatten(-1, (3, 2, -1)).permute(2, 0, 3, 1, 4)
        seen = nn.functional.scaled_dot_product_attention(*heads, mask[:, None, None].bool())
        x = self.norm(x + seen.transpose(1, 2).flatten(2))
        x = x + self.down(nn.functional.gelu(self.up(x)))
        mean = (x * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return {"vectors": nn.functional.normalize(mean), "lengths": mask.sum(1)}


def texts(batch, length):
    tokens = torch.randint(50, (batch, length), generator=torch.Generator().manual_seed(length))
    return tokens, (
        torch.arange(length) <= (length - 1) // torch.arange(1, batch + 1)[:, None]
    ).long()
