"""Runs slices of kernel work on all cores, staying answerable to a cancel."""

from __future__ import annotations

import os
import signal
import threading
from collections import deque
from contextlib import contextmanager
from ctypes import create_string_buffer

from pgvec_py.runtime.memory import libc

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator, Sequence
    from typing import TypeVar

    Item = TypeVar("Item")
    Result = TypeVar("Result")

MAX_THREADS = 64
TICK_SECONDS = 0.01
ALL_SIGNALS = b"\xff" * 128  # a sigset_t


@contextmanager
def signals_blocked() -> Iterator[None]:
    """Blocks all signals, so that threads started meanwhile never take those that PostgreSQL sends to the backend."""
    before = create_string_buffer(len(ALL_SIGNALS))
    libc.pthread_sigmask(signal.SIG_BLOCK, ALL_SIGNALS, before)  # the module `signal` takes 100 times as long
    try:
        yield
    finally:
        libc.pthread_sigmask(signal.SIG_SETMASK, before, None)


class Workers:
    """Spreads work over threads, and counts its progress.

    `tick` runs often, on the calling thread alone. It raises to cancel, and returns true if it has more to do.
    """

    def __init__(self, tick: Callable[[Workers], object] = lambda workers: False, threads: int | None = None) -> None:
        self.threads = threads or min(len(os.sched_getaffinity(0)), MAX_THREADS)
        self._tick = tick
        self.covered = False  # whether other threads have work that goes on while `tick` holds Python's lock
        self.begin("starting", 0)

    def begin(self, phase: str, total: int) -> None:
        """Starts counting the progress of a new phase."""
        self.phase = phase
        self.done = 0
        self.total = total

    def tick(self) -> object:
        return self._tick(self)

    def each(self, items: Sequence[Item], work: Callable[[int, Item], Result]) -> list[Result]:
        """Calls work(thread number, item) for every item. The results keep the items' order."""
        results: dict[int, Result] = {}
        waiting = deque(range(len(items)))

        def steps(thread: int) -> Iterator[None]:
            while places := _take(waiting):
                results[places[0]] = work(thread, items[places[0]])
                yield

        threads = min(self.threads, len(items))
        if threads > 1:
            with self.in_background(*map(steps, range(threads))):
                pass
        else:
            self.tick()
            for _ in steps(0):
                self.tick()
        return [results[place] for place in range(len(items))]

    def stream(self, items: Sequence[Item], work: Callable[[int, Item], Result]) -> Iterator[Result]:
        """Does what `each` does, but yields the results and holds only a few at a time."""
        for i in range(0, len(items), 2 * self.threads):
            yield from self.each(items[i : i + 2 * self.threads], work)

    @contextmanager
    def in_background(self, *tasks: Iterable[object]) -> Iterator[None]:
        """Has a thread go through the steps of each task while the block runs. This one then ticks until they end."""
        failures: list[BaseException] = []

        def serve(steps: Iterable[object]) -> None:
            try:
                for _ in steps:
                    if failures:
                        break
            except BaseException as failure:
                failures.append(failure)

        helpers = [threading.Thread(target=serve, args=(task,)) for task in tasks]
        try:
            with signals_blocked():
                for helper in helpers:
                    helper.start()
            yield
            self.tick()
            self.covered = True
            for helper in helpers:
                while helper.is_alive():
                    helper.join(0 if self.tick() else TICK_SECONDS)
        except BaseException as failure:
            failures.append(failure)
        self.covered = False
        for helper in filter(threading.Thread.is_alive, helpers):
            helper.join()
        if failures:
            raise failures.pop()

    def ranges(self, count: int, size: int, work: Callable[[int, int, int], Result]) -> list[Result]:
        """Calls work(thread number, start, stop) over range(count), in slices of `size`, counted as progress."""

        def counted(thread: int, start: int) -> Result:
            result = work(thread, start, min(count, start + size))
            self.done += min(size, count - start)
            return result

        return self.each(range(0, count, size), counted)


def _take(waiting: deque[int]) -> list[int]:
    """Takes the next waiting place, as a list that is empty if there is none."""
    try:
        return [waiting.popleft()]
    except IndexError:  # another thread took the last
        return []
