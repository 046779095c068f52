"""Sentence embeddings from MiniLM, optimized with dnnact and warmed up before the workers fork.

    gunicorn -c examples/gunicorn.conf.py
    curl 127.0.0.1:8000/embed --json '{"texts": ["a first sentence", "another"]}'

Its diagnostics are at /dnnact/. EMBEDDING_PRECISION may be int8 or bfloat16, and
EMBEDDING_COMPILE=1 compiles the model. `python -m examples.server` writes the warm-up manifest for
those settings.
"""

import os
import threading
from pathlib import Path
from typing import Annotated

import torch
from fastapi import FastAPI, HTTPException, Request
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, generate_latest
from pydantic import BaseModel, Field, ValidationError
from transformers import AutoModel, AutoTokenizer

import dnnact
import dnnact.torch
from dnnact.asgi import Diagnostics
from dnnact.prometheus import CacheCollector

MODEL = os.environ.get("EMBEDDING_MODEL", "sentence-transformers/all-MiniLM-L6-v2")
PRECISION = os.environ.get("EMBEDDING_PRECISION", "").strip().lower() or "float32"
if PRECISION not in ("float32", "bfloat16", "int8"):
    raise SystemExit(f"EMBEDDING_PRECISION must be float32, bfloat16 or int8, got {PRECISION!r}")
COMPILE = os.environ.get("EMBEDDING_COMPILE", "").strip() or "0"
if COMPILE not in ("0", "1"):
    raise SystemExit(f"EMBEDDING_COMPILE must be 0 or 1, got {COMPILE!r}")
IS_EXACT, COMPILES = PRECISION == "float32", COMPILE == "1"
SETTINGS = ("" if IS_EXACT else f".{PRECISION}") + (".compiled" if COMPILES else "")
MANIFEST = Path(__file__).with_name(f"server{SETTINGS}.manifest.json")
MOST_BODY_BYTES = 64 * 1024
MOST_TEXTS = 8
MOST_TOKENS = 256
# Padding to a few lengths lets the manifest list every shape.
TOKEN_STEP = 32

tokenizer = AutoTokenizer.from_pretrained(MODEL)
tokenizer_lock = threading.Lock()  # setting its padding is not thread-safe
model = AutoModel.from_pretrained(MODEL).eval()
dnnact.torch.optimize(
    model, freeze=True, precision=None if IS_EXACT else PRECISION, compile=COMPILES
)
cache = dnnact.Cache()
REGISTRY.register(CacheCollector({"minilm": cache}))
app = FastAPI()
app.mount("/dnnact", Diagnostics({"minilm": cache}, directory=os.environ.get("DIAGNOSTICS_DIR")))


class Texts(BaseModel):
    texts: list[Annotated[str, Field(max_length=4096)]] = Field(min_length=1, max_length=MOST_TEXTS)


def embed(texts: list[str]) -> list[list[float]]:
    with tokenizer_lock:
        batch = tokenizer(
            texts,
            padding=True,
            pad_to_multiple_of=TOKEN_STEP,
            truncation=True,
            max_length=MOST_TOKENS,
            return_tensors="pt",
        )
    with cache, torch.inference_mode():
        states = model(**batch).last_hidden_state * batch["attention_mask"].unsqueeze(-1)
        return torch.nn.functional.normalize(states.sum(dim=1)).tolist()


@app.post("/embed")
async def embeddings(request: Request) -> dict[str, list[list[float]]]:
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > MOST_BODY_BYTES:
            raise HTTPException(413, f"the body exceeds {MOST_BODY_BYTES} bytes")
    try:
        texts = Texts.model_validate_json(body).texts
    except ValidationError as error:
        raise HTTPException(422, [f"{e['loc']}: {e['msg']}" for e in error.errors()]) from None
    return {"embeddings": await run_in_threadpool(embed, texts)}


@app.get("/metrics")
def metrics() -> PlainTextResponse:
    return PlainTextResponse(generate_latest(), media_type=CONTENT_TYPE_LATEST)


@app.get("/cache")
def report() -> PlainTextResponse:
    layers = dnnact.torch.summary(model)
    return PlainTextResponse(f"worker {os.getpid()}\n{cache.report()}\n\n{layers}\n")


def warm_up() -> None:
    if MANIFEST.exists():
        with cache:
            dnnact.warm_up(MANIFEST)
    # These pack the weights, and build the graphs for one text and for several.
    for count in (1, 2):
        embed(["word " * MOST_TOKENS] * count)


if __name__ == "__main__":
    for count in range(1, MOST_TEXTS + 1):
        for tokens in range(TOKEN_STEP, MOST_TOKENS + 1, TOKEN_STEP):
            for words in (tokens - 2, tokens - 3):  # without padding, and with
                embed(["word " * words] * count)
    with cache:
        dnnact.save_manifest(MANIFEST)
