"""A request's way from its body to its answer, through a bounded queue."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Iterator
from typing import TypeVar

import msgspec
import numpy as np
from starlette.requests import ClientDisconnect, Request

from dnnact.text._batching import Batcher
from dnnact.text._encoder import Encoder
from dnnact.text._server.protocols import CALLS, Call, Outcome
from dnnact.text._tokens import Row

MOST_BODY_BYTES = 4 << 20
# Of all the requests that are being read, are waiting or are running.
MOST_REQUESTS, MOST_QUEUED_TEXTS, MOST_QUEUED_BYTES = 1024, 8192, 128 << 20
BODY_SECONDS = 30
# Work of this size is done on the event loop, since a thread would take longer to answer.
_SMALL_BYTES, _SMALL_TEXTS = 2048, 4

_Result = TypeVar("_Result")


class Refusal(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Allowance:
    """One request may take half of what is left, so a smaller one still finds room after it."""

    def __init__(self, most: int) -> None:
        self.taken, self._most = 0, most

    @contextlib.contextmanager
    def holding(self, count: int) -> Iterator[None]:
        if count > (self._most - self.taken + 1) // 2:
            raise Refusal(429, "the server's queue is full; try again soon")
        self.taken += count
        try:
            yield
        finally:
            self.taken -= count


async def _done(is_small: bool, work: Callable[[], _Result]) -> _Result:
    return work() if is_small else await asyncio.to_thread(work)


async def _until_gone(request: Request) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass


class Service:
    def __init__(self, encoder: Encoder, truncates: bool) -> None:
        self._encoder, self._truncates = encoder, truncates
        self.requests, self.texts = Allowance(MOST_REQUESTS), Allowance(MOST_QUEUED_TEXTS)
        self._bytes = Allowance(MOST_QUEUED_BYTES)
        # By process, since a forked worker has none of its parent's threads.
        self._batchers: dict[int, Batcher] = {}

    async def answer(self, request: Request, form: type[Call]) -> tuple[bytes, int]:
        """And the number of tokens. Raises a Refusal, or ClientDisconnect."""
        kind = self._encoder.settings.kind
        if form.kind != kind:
            routes = ", ".join(path for path, own in CALLS.items() if own.kind == kind)
            raise Refusal(400, f"this server's model is no {form.kind}; it answers at {routes}")
        with self.requests.holding(1), contextlib.ExitStack() as held:
            try:
                body = await asyncio.wait_for(self._read(request, held), BODY_SECONDS)
            except asyncio.TimeoutError:
                raise Refusal(408, f"the body has not arrived in {BODY_SECONDS} s") from None
            work = asyncio.ensure_future(self._compute(body, form))
            gone = asyncio.ensure_future(_until_gone(request))
            try:
                await asyncio.wait([work, gone], return_when=asyncio.FIRST_COMPLETED)
                if not work.done():
                    raise ClientDisconnect
                return work.result()
            finally:
                work.cancel()
                gone.cancel()

    async def _read(self, request: Request, held: contextlib.ExitStack) -> bytearray:
        too_large = Refusal(413, f"the body is over the limit of {MOST_BODY_BYTES} bytes")
        stated = request.headers.get("content-length", "")
        if stated.isdecimal() and float(stated) > MOST_BODY_BYTES:
            raise too_large
        # A body of unknown length may be of the greatest.
        size = int(stated) if stated.isdecimal() else MOST_BODY_BYTES
        held.enter_context(self._bytes.holding(size))
        body = bytearray()
        async for chunk in request.stream():
            body += chunk
            if len(body) > MOST_BODY_BYTES:
                raise too_large
        return body

    async def _compute(self, body: bytearray, form: type[Call]) -> tuple[bytes, int]:
        settings = self._encoder.settings
        try:
            call = msgspec.json.decode(body.decode("utf-8-sig"), type=form)
            items = call.items(settings)
            options = self._encoder.options(call.prompt_name)
        except (UnicodeError, msgspec.DecodeError, RecursionError) as error:
            raise Refusal(400, f"the body is not a valid request: {error!s:.200}") from None
        except ValueError as error:
            raise Refusal(400, str(error)) from None
        side = (call.truncation_direction or options.side).lower()
        options = options._replace(
            side="left" if side == "left" else "right",
            truncates=self._truncates if call.truncate is None else call.truncate,
        )
        is_small = len(body) <= _SMALL_BYTES and len(items) <= _SMALL_TEXTS
        with self.texts.holding(len(items)):
            try:
                rows = await _done(is_small, lambda: self._encoder.tokens.rows(items, options))
                outcome = await self._run(rows)
            except ValueError as error:
                raise Refusal(400, str(error)) from None
            if not np.isfinite(outcome.results).all():
                raise Refusal(500, "the model's result is not finite, and JSON cannot hold it")
            answer = await _done(is_small, lambda: msgspec.json.encode(call.answer(outcome)))
        return answer, outcome.tokens

    async def _run(self, rows: list[Row]) -> Outcome:
        settings = self._encoder.settings
        if os.getpid() not in self._batchers:
            self._batchers = {os.getpid(): self._encoder.batcher()}
        results = np.empty((len(rows), settings.width), np.float32)
        # Cancelling this cancels the job.
        await asyncio.wrap_future(self._batchers[os.getpid()].submit(rows, results).future)
        return Outcome(settings, results, sum(len(row.input_ids) for row in rows))
