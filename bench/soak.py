"""`dnnact serve` under mixed traffic, overload and disconnects: `python -m bench.soak FOLDER`.

FOLDER is an embedder that `dnnact export` wrote in int8. Every answer must have the bits that its
text has alone. The server's memory is printed as it goes.
"""

import argparse
import base64
import json
import random
import re
import socket
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from dnnact.text import Embedder
from tests.support.servers import dnnact_serve
from tests.support.text_folders import paragraphs

_FLOOD = 6
_COLUMNS = ("Answered", "Their texts", "Refused as overload", "Left by the client", "Malformed")


class _Traffic:
    def __init__(self, client, embedder: Embedder) -> None:
        draw = random.Random(0)
        texts = [text[: int(2000 ** draw.random())] for text in paragraphs(600)]
        self._bits = {text: embedder.encode(text, normalize_embeddings=True) for text in texts}
        self._client, self._texts = client, texts

    def _body(self, count: int) -> dict:
        return {"input": random.choices(self._texts, k=count), "encoding_format": "base64"}

    def ask(self, most_texts: int) -> Counter:
        body = self._body(random.randint(1, most_texts))
        answer = self._client.post("/v1/embeddings", json=body)
        if answer.status_code == 429:
            time.sleep(int(answer.headers["Retry-After"]))
            return Counter({"Refused as overload": 1})
        for text, own in zip(body["input"], answer.json()["data"], strict=True):
            got = np.frombuffer(base64.b64decode(own["embedding"]), "<f4")
            assert np.array_equal(got, self._bits[text]), text
        return Counter({"Answered": 1, "Their texts": len(body["input"])})

    def flood(self) -> Counter:
        """More than the queue holds, from clients that leave. One leaves within its body."""
        counts, connections = Counter(), []
        for i in range(_FLOOD):
            body = json.dumps(self._body(2048)).encode()
            head = f"POST /v1/embeddings HTTP/1.1\r\nHost: x\r\nContent-Length: {len(body)}\r\n\r\n"
            connections.append(socket.create_connection(("127.0.0.1", self._client.base_url.port)))
            connections[-1].sendall(head.encode() + (body if i else body[:1000]))
        time.sleep(random.uniform(1, 3))
        for connection in connections:
            with connection:
                try:
                    assert b" 429 " in connection.recv(100, socket.MSG_DONTWAIT)
                    counts["Refused as overload"] += 1
                except BlockingIOError:
                    counts["Left by the client"] += 1
        time.sleep(2)
        return counts

    def garble(self) -> Counter:
        body = json.dumps(self._body(3))
        cut = body[: random.randrange(len(body))]
        assert self._client.post("/v1/embeddings", content=cut).status_code == 400
        time.sleep(0.1)
        return Counter({"Malformed": 1})


def _repeated(work, end: float) -> Counter:
    counts = Counter()
    while time.monotonic() < end:
        counts += work()
    return counts


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.soak", description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--minutes", type=int, default=10)
    options = parser.parse_args()
    embedder = Embedder(options.folder, precision="int8")
    with dnnact_serve(options.folder, "--truncate") as client:
        own, status = _Traffic(client, embedder), Path(f"/proc/{client.process.pid}/status")
        kinds = [lambda: own.ask(1), lambda: own.ask(4), lambda: own.ask(64), own.flood, own.garble]
        print(f"| Minute | {' | '.join(_COLUMNS)} | Resident, MiB |\n" + "| --: " * 7 + "|")
        with ThreadPoolExecutor(len(kinds)) as pool:
            for minute in range(1, options.minutes + 1):
                ends = [time.monotonic() + 60] * len(kinds)
                counts = sum(pool.map(_repeated, kinds, ends), Counter())
                memory = int(re.findall(r"VmRSS:\s*(\d+)", status.read_text())[0]) >> 10
                cells = [minute, *(counts[name] for name in _COLUMNS), memory]
                print(f"| {' | '.join(map(str, cells))} |", flush=True)
        print(f"\n{client.get('/dnnact/report').text}")


if __name__ == "__main__":
    main()
