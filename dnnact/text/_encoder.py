"""What an embedder and a reranker share: a tokenizer, a standalone model, and the way through."""

import concurrent.futures
import sys
from collections import deque
from collections.abc import Callable, Sequence

import numpy as np
from tokenizers import Tokenizer

from dnnact import _core
from dnnact._errors import describe, import_extra, suggestion
from dnnact._model.model import Model
from dnnact.text._batching import Batcher, Job, Results
from dnnact.text._settings import Settings
from dnnact.text._tokens import Item, Options, Row, TextTokenizer

# Texts are tokenized a window at a time. A wide one has more of equal length.
_WINDOW = 1024
_WINDOW_PER_THREAD = 32
_POLL_SECONDS = 0.1


class Encoder:
    def __init__(self, settings: Settings, tokenizer: Tokenizer, model: Model) -> None:
        self.settings, self.model = settings, model
        self.tokens = TextTokenizer(tokenizer, settings)
        self._inputs = [spec.name for spec in model.inputs]
        results = [(spec.dtype.name, spec.shape[1:]) for spec in model.outputs]
        if set(self._inputs) - set(Row._fields) or results != [("float32", (settings.width,))]:
            raise ValueError("its settings do not fit its model")

    def options(self, prompt_name: str | None = None, prompt: str | None = None) -> Options:
        """As in sentence-transformers, a prompt goes before a name, and that before the default."""
        for keyword, value in (("prompt_name", prompt_name), ("prompt", prompt)):
            if not isinstance(value, str | None):
                raise TypeError(f"{keyword} must be a str, got {describe(value)}")
        prompts = self.settings.prompts
        name = self.settings.default_prompt_name if prompt_name is None else prompt_name
        if prompt is None and name is not None:
            if name not in prompts:
                raise ValueError(
                    f"the model has no prompt named {describe(name)}, only {list(prompts)}"
                    + suggestion(name, prompts)
                )
            prompt = prompts[name]
        return Options(prompt or "", self.settings.truncation_side)

    def run(self, rows: Sequence[Row]) -> Results:
        """They have one length."""
        if len(rows[0].input_ids) == 0:
            if self.settings.result_without_tokens is None:
                raise ValueError("a text has no tokens, and this model has no result for that")
            return np.array([self.settings.result_without_tokens] * len(rows), np.float32)
        arrays = [np.array([getattr(row, name) for row in rows], np.int64) for name in self._inputs]
        results: Results = self.model(*arrays)
        return results

    def batcher(self) -> Batcher:
        return Batcher(self.run, _core.usable_threads(), self.settings.hidden_size)

    def run_all(self, items: Sequence[Item], options: Options, shows_bar: bool | None) -> Results:
        if len(items) == 1 and not shows_bar:
            return self.run(self.tokens.rows(items, options))
        results = np.empty((len(items), self.settings.width), np.float32)
        delay = 1 if shows_bar is None else 0
        if shows_bar is None:
            shows_bar = sys.stderr is not None and sys.stderr.isatty()
        if shows_bar:
            with import_extra("tqdm", "text").tqdm(
                total=len(items), unit="text", delay=delay
            ) as bar:
                self._fill(results, items, options, lambda done: bar.update(done - bar.n))
        else:
            self._fill(results, items, options, lambda _: None)
        return results

    def _fill(
        self,
        results: Results,
        items: Sequence[Item],
        options: Options,
        report: Callable[[int], object],
    ) -> None:
        window = max(_WINDOW, _WINDOW_PER_THREAD * _core.usable_threads())
        batcher, jobs, finished = self.batcher(), deque[Job](), 0

        def finish_oldest() -> int:
            while not concurrent.futures.wait([jobs[0].future], _POLL_SECONDS).done:
                report(finished + sum(job.finished for job in jobs))
            return len(jobs.popleft().future.result())

        try:
            for start in range(0, len(items), window):
                # One window is tokenized while the one before it runs.
                rows = self.tokens.rows(items[start : start + window], options)
                jobs.append(batcher.submit(rows, results[start : start + window]))
                if len(jobs) > 1:
                    finished += finish_oldest()
            while jobs:
                finished += finish_oldest()
            report(finished)
        finally:
            batcher.close()


def normalize(embeddings: Results) -> None:
    """In place. A row's bits do not depend on the others, and a row of zeros stays."""
    for start in range(0, len(embeddings), _WINDOW):
        rows = embeddings[start : start + _WINDOW]
        rows /= np.maximum(np.linalg.norm(rows.astype(np.float64), axis=1, keepdims=True), 1e-12)
