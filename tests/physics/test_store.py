"""The store of results: what it recalls, and that its bound holds in real bytes."""

import gc
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from simulator.domain.store import STORE, cached, cached_per_object
from simulator.units import MIB


@pytest.fixture
def small_store(monkeypatch):
    STORE.clear()
    monkeypatch.setattr(STORE, "limit_bytes", MIB)


def test_a_result_is_recalled_by_its_arguments_and_cannot_be_changed():
    zeros = cached(lambda length: (np.zeros(length),))
    assert zeros(3) is zeros(3)
    assert len(zeros(4)[0]) == 4
    with pytest.raises(ValueError, match="read-only"):
        zeros(3)[0][0] = 1


def test_objects_without_a_hash_are_never_mistaken_for_earlier_ones():
    first = cached_per_object(lambda items: items[0])
    assert [first([n]) for n in range(100)] == list(range(100))


class Owner:
    def __init__(self, n):
        self.rows = [(f"row {n} {row}", row + 0.5) for row in range(1000)]


@pytest.mark.parametrize(
    "fill",
    [
        cached(lambda n: np.zeros(20_000)[:1]),  # a view keeps its whole array alive
        cached(Owner),
        lambda n: cached(lambda owner: 0)(Owner(n)),  # only the argument is large
    ],
)
def test_what_it_keeps_alive_stays_within_the_limit(small_store, fill):
    gc.collect()
    tracemalloc.start()
    for n in range(40):
        fill(n)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert 0.4 * MIB < peak < 1.4 * MIB


def test_an_object_that_many_entries_share_counts_once(small_store):
    owner, row = Owner(0), cached(lambda owner, n: owner.rows[n])
    for n in range(100):
        row(owner, n)
    assert len(STORE.entries) == 100


def test_threads_get_right_results_while_it_is_emptied(small_store):
    filled = cached(lambda n: np.full(20_000, n))
    asked = [n % 50 for n in range(1000)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda n: filled(n)[-1], asked)) == asked
