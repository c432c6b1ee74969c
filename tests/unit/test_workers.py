"""Threads of a build: a failure on either side stops them all, and they take no signals."""

import itertools
import signal
import threading

import pytest

from pgvec_py.runtime.workers import Workers


def fail(*_):
    raise KeyError


def test_results_keep_their_order_and_only_the_caller_ticks():
    tickers = set()
    workers = Workers(lambda _: tickers.add(threading.current_thread()), threads=3)
    assert workers.each(range(500), lambda thread, item: item * item) == [item * item for item in range(500)]
    assert tickers == {threading.current_thread()}


def test_a_failure_anywhere_ends_every_thread():
    before = threading.active_count()
    with pytest.raises(KeyError), Workers(fail).in_background(itertools.count()):
        pass
    with pytest.raises(KeyError), Workers().in_background(itertools.count(), map(fail, [0])):
        pass
    with pytest.raises(KeyError), Workers().in_background(itertools.count()):
        fail()
    assert threading.active_count() == before


def test_signals_go_to_the_caller():
    def blocked(*_):
        return signal.pthread_sigmask(signal.SIG_BLOCK, [])

    before = blocked()
    assert all({signal.SIGINT, signal.SIGUSR1} <= mask for mask in Workers(threads=2).each([0, 1], blocked))
    assert blocked() == before
