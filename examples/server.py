"""A search service in your own FastAPI app, with an Embedder and the diagnostics.

    uvicorn examples.server:app
    curl '127.0.0.1:8000/search?query=how+long+does+shipping+take'

The diagnostics are at /dnnact/. EMBEDDING_MODEL may name another model, or a folder from
`dnnact export`, which starts at once and needs no PyTorch.
"""

import os

from fastapi import FastAPI

from dnnact.asgi import Diagnostics
from dnnact.text import Embedder

ANSWERS = [
    "Orders arrive within three working days.",
    "You can return anything within a month, and get your money back.",
    "Our shop is open from nine to five, except on Sundays.",
]

embedder = Embedder(os.environ.get("EMBEDDING_MODEL", "sentence-transformers/all-MiniLM-L6-v2"))
index = embedder.encode(ANSWERS, normalize_embeddings=True)

app = FastAPI()
app.mount("/dnnact", Diagnostics())


# FastAPI runs a plain function on a thread, and any number of threads may encode at once.
@app.get("/search")
def search(query: str) -> dict[str, str | float]:
    cosines = index @ embedder.encode(query, normalize_embeddings=True)
    return {"answer": ANSWERS[cosines.argmax()], "cosine": float(cosines.max())}
