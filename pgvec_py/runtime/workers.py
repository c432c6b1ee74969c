"""Runs slices of kernel work on all cores, staying answerable to a cancel."""

from __future__ import annotations

import os
import signal
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from itertools import islice

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Sequence
    from typing import Any

MAX_THREADS = 64


@contextmanager
def signals_blocked() -> Iterator[None]:
    """Threads started in here never take the signals that PostgreSQL sends to the backend."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


class Workers:
    """`tick` runs between slices, on the calling thread alone. It raises to cancel, and returns true if it has more
    work of its own, which then overlaps with the other threads'.
    """

    def __init__(self, tick: Callable[[Workers], object] = lambda workers: False, threads: int | None = None) -> None:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self.threads, self._tick = threads or min(cores, MAX_THREADS), tick
        self.begin("starting", 0)

    def begin(self, phase: str, total: int) -> None:
        self.phase, self.done, self.total = phase, 0, total

    def tick(self) -> object:
        return self._tick(self)

    def each(self, items: Sequence[Any], work: Callable[[int, Any], Any]) -> list[Any]:
        """work(thread number, item) for every item; the results keep the items' order."""
        results: list[Any] = [None] * len(items)
        waiting = list(range(len(items)))[::-1]
        failures: list[BaseException] = []

        def serve(thread: int) -> None:
            try:
                while waiting:
                    if thread == 0 and self.tick() and helpers:
                        continue
                    for place in _take(waiting):
                        results[place] = work(thread, items[place])
            except BaseException as failure:
                waiting.clear()
                failures.append(failure)

        helpers = [threading.Thread(target=serve, args=(i,)) for i in range(1, min(self.threads, len(items)))]
        if helpers:
            with signals_blocked():
                for helper in helpers:
                    helper.start()
        serve(0)
        for helper in helpers:
            helper.join()
        if failures:
            raise failures.pop()
        return results

    def stream(self, items: Sequence[Any], work: Callable[[int, Any], Any]) -> Iterator[Any]:
        """As `each`, holding only a few results at a time."""
        for i in range(0, len(items), 2 * self.threads):
            yield from self.each(items[i : i + 2 * self.threads], work)

    def in_order(self, items: Iterable[Any], work: Callable[[Any], Any]) -> None:
        """work(item) for one item after another, while this thread makes the next ones and ticks."""
        items = iter(items)
        waiting, running = list(islice(items, 1)), None
        with ThreadPoolExecutor(1) as pool:
            for item in items:
                self._wait(running)
                with signals_blocked():
                    running = pool.submit(work, waiting.pop())
                waiting.append(item)
            self._wait(running)
        for item in waiting:  # so a single item needs no thread
            work(item)

    def _wait(self, running: Future[Any] | None) -> None:
        while self.tick() and running and not running.done():
            pass
        if running:
            running.result()

    def ranges(self, count: int, size: int, work: Callable[[int, int, int], Any]) -> list[Any]:
        """work(thread number, start, stop) over range(count), in slices of `size`, counted as progress."""

        def counted(thread: int, start: int) -> Any:
            result = work(thread, start, min(count, start + size))
            self.done += min(size, count - start)
            return result

        return self.each(range(0, count, size), counted)


def _take(waiting: list[int]) -> list[int]:
    try:
        return [waiting.pop()]
    except IndexError:  # another thread took the last
        return []
