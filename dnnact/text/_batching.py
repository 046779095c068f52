"""Runs rows of tokens in pieces, a piece on each thread.

A piece has rows of one length, so nothing is padded and no row depends on its company. It is small
enough for the processor's cache. The core gives all threads to a piece that runs alone.
"""

import contextlib
import contextvars
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, InvalidStateError
from typing import TypeAlias

import numpy as np
import numpy.typing as npt

from dnnact.text._tokens import Row

Results: TypeAlias = npt.NDArray[np.float32]

PIECE_TOKENS = 256
# Of its tokens' states. The core would split a larger sum over the tokens by the size of the batch.
PIECE_VALUES = 2**18
# The shortest job goes first. So that a long one still ends, every so often the oldest one does.
_TURNS = 4
# A job of at most so many tokens is a query.
_QUERY_TOKENS = 64
_IDLE_SECONDS = 1.0


class Job:
    """Cancelling its future drops the rows that have not started."""

    def __init__(self, rows: Sequence[Row], results: Results) -> None:
        self.rows, self.results = rows, results
        self.future: Future[Results] = Future()
        self.finished = 0
        self.waiting_tokens = sum(len(row.input_ids) for row in rows)
        self.is_query = self.waiting_tokens <= _QUERY_TOKENS
        # Positions by length. The longest come last and run first, so the threads end together.
        self.waiting: dict[int, list[int]] = {}
        for position in sorted(range(len(rows)), key=lambda i: len(rows[i].input_ids)):
            self.waiting.setdefault(len(rows[position].input_ids), []).append(position)

    def take(self, length: int, most: int) -> list[int]:
        positions = self.waiting[length]
        taken = [positions.pop() for _ in range(min(most, len(positions)))]
        if not positions:
            del self.waiting[length]
        self.waiting_tokens -= length * len(taken)
        return taken


# The positions of some rows of each job.
_Piece: TypeAlias = dict[Job, list[int]]


class Batcher:
    """Its threads start when there is work, and end when there has been none for a while."""

    def __init__(
        self, run: Callable[[Sequence[Row]], Results], threads: int, hidden_size: int
    ) -> None:
        self._run, self._cores = run, threads
        self._piece_tokens = min(PIECE_TOKENS, PIECE_VALUES // hidden_size)
        self._changed = threading.Condition()
        # Those with waiting rows, oldest first.
        self._jobs: list[Job] = []
        self._running: list[_Piece] = []
        self._threads = self._idle = self._turn = 0
        self._is_closed = False

    def submit(self, rows: Sequence[Row], results: Results) -> Job:
        """Fills `results`, which has a row for each of at least one row."""
        job = Job(rows, results)
        most_threads = self._cores + 1 if job.is_query else self._cores
        with self._changed:
            for _ in range(min(len(rows) - self._idle, most_threads - self._threads)):
                self._start_thread()
            self._jobs.append(job)
            self._changed.notify(len(rows))
        return job

    def close(self) -> None:
        """Drops the waiting rows. Each thread ends after its piece."""
        with self._changed:
            self._is_closed = True
            self._changed.notify_all()

    def _start_thread(self) -> None:
        # The context has the selected cache. A daemon does not hold up Ctrl-C for a long piece.
        work = contextvars.copy_context().run
        try:
            threading.Thread(target=work, args=[self._work], name="dnnact", daemon=True).start()
        except RuntimeError:
            if not self._threads:
                raise
        else:
            self._threads += 1

    def _work(self) -> None:
        piece = None
        while piece := self._wait_for_piece(finished=piece):
            self._compute(piece)

    def _wait_for_piece(self, finished: _Piece | None) -> _Piece | None:
        with self._changed:
            if finished:
                self._running.remove(finished)
            self._idle += 1
            has_work = self._changed.wait_for(self._has_work, _IDLE_SECONDS)
            self._idle -= 1
            if has_work and not self._is_closed:
                self._running.append(self._take_piece(self._startable()))
                return self._running[-1]
            self._threads -= 1
            return None

    def _has_work(self) -> bool:
        self._jobs = [job for job in self._jobs if job.waiting and not job.future.done()]
        return self._is_closed or bool(self._startable())

    def _startable(self) -> list[Job]:
        if len(self._running) < self._cores:
            return self._jobs
        # One long text holds a core for tens of milliseconds. While all cores have such work, a
        # spare thread runs the queries, and the system shares the cores out.
        if any(all(job.is_query for job in piece) for piece in self._running):
            return []
        return [job for job in self._jobs if job.is_query]

    def _take_piece(self, jobs: list[Job]) -> _Piece:
        by_size = sorted(jobs, key=lambda job: job.waiting_tokens)
        # The spare thread must not use up a long job's turn.
        if len(self._running) < self._cores:
            self._turn = (self._turn + 1) % _TURNS
        lead = by_size[0] if self._turn else jobs[0]
        length = next(reversed(lead.waiting))
        # When little is left, every thread gets some of it.
        share = sum(job.waiting_tokens for job in by_size) // self._cores
        room = max(min(self._piece_tokens, share) // max(length, 1), 1)
        # A short job is not slowed down by the rows of a long one.
        longest = max(lead.waiting_tokens, self._piece_tokens)
        others = [job for job in by_size if job is not lead and job.waiting_tokens <= longest]
        piece: _Piece = {}
        for job in (lead, *others):
            if room and length in job.waiting:
                piece[job] = job.take(length, room)
                room -= len(piece[job])
        return piece

    def _compute(self, piece: _Piece) -> None:
        try:
            results = self._run([job.rows[i] for job, own in piece.items() for i in own])
        except Exception as error:
            self._fail(piece, error)
            return
        for job, positions in piece.items():
            job.results[positions], results = results[: len(positions)], results[len(positions) :]
            with self._changed:
                job.finished += len(positions)
                is_done = job.finished == len(job.rows)
            if is_done:
                with contextlib.suppress(InvalidStateError):  # it was cancelled
                    job.future.set_result(job.results)

    def _fail(self, piece: _Piece, error: Exception) -> None:
        """Only the job that has caused it."""
        for job, positions in piece.items():
            if len(piece) > 1:
                self._compute({job: positions})
            else:
                with contextlib.suppress(InvalidStateError):
                    job.future.set_exception(error)
