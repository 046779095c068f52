"""python -m tests.portability.export FOLDER

Saves real models for other builds to run, with what PyTorch gives for them.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from sentence_transformers import SentenceTransformer
from transformers import AutoModelForImageClassification

import dnnact.text
import dnnact.torch
from tests.support.text_folders import paragraphs

EMBEDDER = "sentence-transformers/all-MiniLM-L6-v2"


@torch.no_grad()
def export(folder):
    folder.mkdir(parents=True, exist_ok=True)
    resnet = AutoModelForImageClassification.from_pretrained("microsoft/resnet-50").eval()
    images = torch.randn(1, 3, 64, 64, generator=torch.Generator().manual_seed(0))
    dnnact.torch.export(resnet, (images,)).save(folder / "resnet")
    for name, precision in [("float32", None), ("int8", "int8")]:
        dnnact.text.Embedder(EMBEDDER, precision=precision).save(folder / name)
    texts = paragraphs(3)
    vectors = SentenceTransformer(EMBEDDER, device="cpu").encode(texts)
    logits = resnet(images).logits
    np.savez(folder / "results.npz", images=images, logits=logits, texts=texts, vectors=vectors)


if __name__ == "__main__":
    export(Path(sys.argv[1]))
