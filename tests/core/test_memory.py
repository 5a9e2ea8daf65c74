"""A buffer against a plain array, with Ctrl-C landing anywhere."""

import itertools

import numpy as np
import pytest

from pycaffe_lite.backends.cpu.device import CpuDevice
from pycaffe_lite.core.memory import Memory, sync_views, with_synced_views
from tests.support.interrupts import interrupt
from tests.support.mirror import MirrorBackend

SIZE = 6


class Constant:
    def __init__(self, value, device=None):
        self.value, self.device, self.calls = value, device, 0

    def values(self, memory):
        self.calls += 1
        return np.full(memory.capacity, self.value, np.float32), self.device


@pytest.mark.parametrize("seed", range(40))
def test_it_holds_what_a_plain_array_would(seed):
    rng, devices = np.random.default_rng(seed), [CpuDevice(), MirrorBackend(), MirrorBackend()]
    memory, plain, view, pins = Memory(SIZE), np.zeros(SIZE, np.float32), None, []
    for value in range(1, 60):
        device, count = devices[rng.integers(3)], rng.choice([SIZE, SIZE, 2, 4])
        match rng.integers(9):
            case 0:
                np.testing.assert_array_equal(memory.read(device, count)[:count], plain[:count])
            case 1:
                memory.modify(device, count)[:count] += value
                plain[:count] += value
            case 2:
                memory.overwrite(device, count)[:count] = plain[:count] = value
            case 3:
                memory.store(np.full(count, value, np.float32))
                plain[:count] = value
            case 4 if view is None:
                memory.defer(Constant(value, device), count)
                plain[:count] = value
            case 5:
                view = memory.expose(SIZE)[:]
            case 6 if view is not None:
                view[0] = plain[0] = value
            case 7:
                memory.read(device, SIZE)
                pins.append((memory.pin(), plain.copy()))
            case _:
                view = None
        sync_views()
        if view is not None:
            np.testing.assert_array_equal(view, plain)
    np.testing.assert_array_equal(memory.peek(SIZE), plain)
    for pin, then in pins:
        np.testing.assert_array_equal(pin.frozen().peek(SIZE), then)


def test_a_view_is_live_after_ctrl_c_anywhere():
    memory, card = Memory(SIZE), MirrorBackend()
    view = memory.expose(SIZE)[:]
    for moment in itertools.count():
        if not interrupt(lambda: with_synced_views(memory.modify, card, SIZE), moment):
            break
        view[...] = moment
        assert with_synced_views(lambda: memory.read(card, SIZE).min()) == moment
    assert moment > 10


def test_a_promise_is_kept_after_ctrl_c_anywhere():
    for moment in itertools.count():
        memory = Memory(SIZE)
        memory.defer(Constant(7, MirrorBackend()), SIZE)
        if not interrupt(lambda memory=memory: memory.peek(SIZE), moment):
            break
        np.testing.assert_array_equal(memory.peek(SIZE), 7)
    assert moment > 5


def test_a_promise_costs_nothing_unless_its_elements_are_read():
    memory, first = Memory(SIZE), Constant(1)
    memory.defer(first, SIZE)
    memory.defer(Constant(2), 2)
    assert (memory.peek(2)[:2].tolist(), first.calls) == ([2, 2], 0)
    assert (memory.peek(SIZE).tolist(), first.calls) == ([2, 2, 1, 1, 1, 1], 1)


def test_only_a_held_buffer_travels_on_every_call():
    memory, card = Memory(SIZE), MirrorBackend()
    view = memory.expose(SIZE)[:]
    for _ in range(3):
        with_synced_views(memory.modify, card, SIZE)
    assert card.transfers == 6
    del view
    for _ in range(3):
        with_synced_views(memory.modify, card, SIZE)
    assert card.transfers == 7
