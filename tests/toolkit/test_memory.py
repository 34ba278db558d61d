import threading
from itertools import islice

import pyarrow as pa
import pytest

from levada_toolkit import memory, threads
from levada_toolkit.threads import ahead, ordered_map

MB = 1 << 20


@pytest.fixture(autouse=True)
def gauge(monkeypatch):
    monkeypatch.setattr(threads, "gauge", own := type(memory.gauge)())
    monkeypatch.setattr(threads, "usual_workers", lambda: 4)
    monkeypatch.setattr(memory, "CROWDED_BYTES", 8 * MB)
    return own


def leads(stage, size):
    """How many more items had been made, each time that one was taken."""
    made = []

    def items():
        for number in range(20):
            made.append(number)
            yield number, pa.allocate_buffer(size)

    found = [(number, len(made) - number - 1) for number, _ in stage(items())]
    assert [number for number, _ in found] == list(range(20))
    return max(lead for _, lead in found)


def test_stages_run_less_far_ahead_with_large_batches():
    programs_own = pa.allocate_buffer(32 * MB)
    assert leads(lambda items: ordered_map(tuple, items), 100) == 4
    assert leads(lambda items: ordered_map(tuple, items), 16 * MB) == 1
    assert leads(lambda items: ordered_map(tuple, items, 3), 16 * MB) == 3
    assert leads(lambda items: ahead(items, 8), 16 * MB) <= 1
    del programs_own


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_crowded_stage_that_is_abandoned_closes_its_source(count):
    closed = threading.Event()

    def items():
        try:
            while True:
                yield pa.allocate_buffer(16 * MB)
        finally:
            closed.set()

    stage = ahead(items())
    assert len(list(islice(stage, count))) == count
    stage.close()
    assert closed.wait(30)


def test_memory_goes_back_only_when_a_large_process_has_grown(gauge, monkeypatch):
    clock, given = iter(range(1, 9)), []
    monkeypatch.setattr(memory, "monotonic", lambda: next(clock))
    for size in (100, 900, 905, 950, 200, 400):
        monkeypatch.setattr(memory, "_resident", lambda size=size: size * MB)
        monkeypatch.setattr(memory, "give_back", lambda size=size: given.append(size))
        gauge.trim()
    assert given == [900, 950, 400]


def test_a_program_gets_its_huge_pages_back():
    def disabled():
        return memory._linux("prctl", memory._GET_THP_DISABLE, 0, 0, 0, 0)

    before = disabled()
    with memory.small_pages(), memory.small_pages():
        assert disabled() != 0
    assert disabled() == before
