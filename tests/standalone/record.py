"""Writes a file in today's format, and PyTorch's results: `python -m tests.standalone.record PATH`.

What it has written for a version never changes afterwards.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

import dnnact.torch as dt
from tests.standalone.modules import Encoder, texts
from tests.support.networks import randomized


class Everything(nn.Module):
    def __init__(self):
        super().__init__()
        self.text = Encoder(words=256, width=64)
        stem = nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU(), nn.MaxPool2d(2)
        self.image = randomized(nn.Sequential(*stem, nn.AdaptiveAvgPool2d(1), nn.Flatten()))
        self.exact = nn.Linear(4, 4)

    def forward(self, tokens, mask, images):
        corner = nn.functional.pad(images[:, 0, :3, :2], (1, 1), mode="reflect")
        joined = torch.cat([self.exact(corner), corner * torch.arange(4)], 1).softmax(-1)
        scores = (joined @ joined.mT).masked_fill(images[:, 1, :1, :6] > 1, 0.5)
        largest, best = scores.gather(1, (tokens[:, None, :2] % 6).expand(-1, 3, -1)).max(2)
        return {
            "text": self.text(tokens, mask)["vectors"],
            "image": self.image(images),
            "exact": largest.log() + torch.ones_like(largest),
            "best": best,
        }


def main(path):
    module = Everything().eval()
    example = (*texts(2, 4), torch.randn(2, 3, 8, 8))
    shapes = {name: {0: torch.export.Dim("batch", min=2)} for name in ("tokens", "mask", "images")}
    for name in ("tokens", "mask"):
        shapes[name][1] = torch.export.Dim("length", min=3)
    dt.export(module, example, precision="int8", exact=["exact"], dynamic_shapes=shapes).save(path)
    given = dict(zip(shapes, (*texts(3, 7), torch.randn(3, 3, 8, 8)), strict=True))
    with torch.no_grad():
        np.savez(path.with_suffix(".npz"), **given, **module(**given))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
