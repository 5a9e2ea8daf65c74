"""A float32 buffer that the user sees on the host and the engine uses on a device.

The user may keep a view for ever, and write to it at any time between our calls, unobserved.
So a buffer is *exposed* from when a view is handed out until we have seen that none is left. The
engine takes in an exposed buffer at its first use in a call, and `hand_back` brings views up to
date before the user's code runs again. Buffers that nobody holds cost nothing.
"""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable
from typing import Protocol

import numpy as np

from pycaffe_lite.arrays import Array, Device, HostArray


class Promise(Protocol):
    """Contents that are worked out only if somebody reads them: a filler, or a checkpoint."""

    def fulfil(self, memory: Memory) -> None: ...


class _Call(threading.local):
    """The exposed buffers that this thread has used since the user's code last ran."""

    def __init__(self) -> None:
        self.touched: set[Memory] = set()


_call = _Call()


def hand_back() -> None:
    """Brings held views up to date. Call it whenever control returns to the user's code."""
    touched = _call.touched
    while touched:
        touched.pop()._publish()


class Watch:
    """Counts the events on all watched buffers, so that one comparison can rule out any change."""

    events = 0


class Snapshot:
    """A buffer's contents at one moment. They are copied only if the buffer is about to change."""

    __slots__ = ("__weakref__", "memory")

    def __init__(self, memory: Memory) -> None:
        self.memory = memory

    def frozen(self) -> Memory:
        """A buffer with the pinned contents, to read."""
        if self.memory.exposed:
            self.memory._change()
        return self.memory


class Memory:
    """`capacity` floats, zero at first. It never grows: a larger blob gets a new Memory."""

    __slots__ = (
        "__weakref__", "_array", "_arrays", "_device", "_device_stale", "_host", "_host_stale",
        "_incoming", "_outgoing", "_owner", "_snapshot", "capacity", "exposed", "promise", "slot",
        "version", "watched",
    )  # fmt: skip

    def __init__(self, capacity: int, slot: int = -1) -> None:
        self.capacity = capacity
        #: The number of its blob in the net, by which a checkpoint knows it.
        self.slot = slot
        #: Rises whenever the contents may have changed. 0 means that they are still all zero.
        self.version = 0
        self.exposed = False
        self.watched = False
        self.promise: Promise | None = None
        self._host: HostArray | None = None
        self._owner: HostArray | None = None
        #: An array on each device that it has been used on, and the one that is in use.
        self._arrays: dict[Device, Array] = {}
        self._array: Array | None = None
        self._device: Device | None = None
        self._incoming: Callable[[], list[HostArray]] | None = None
        #: Waits for an upload that is still reading the host's array.
        self._outgoing: Callable[[], object] | None = None
        self._host_stale = False
        self._device_stale = True
        self._snapshot: weakref.ref[Snapshot] | None = None

    # The user's side.

    def expose(self) -> HostArray:
        """The flat host array, for the user to keep views of."""
        host = self.peek()
        if self._owner is None:
            # NumPy points every view's `.base` at this array and no further, because its own
            # base is not an array. So its reference count is the number of the user's views.
            self._owner = np.frombuffer(host.data, np.float32)
        if self._device_stale:
            self._change()
        self.exposed = True
        Watch.events += self.watched
        _call.touched.discard(self)
        return self._owner

    @property
    def held(self) -> bool:
        return self.exposed and self._references() > _UNHELD

    def _references(self) -> int:
        return sys.getrefcount(self._owner)

    @property
    def blank(self) -> bool:
        """True if nothing can have been written yet."""
        return self.version == 0 and self.promise is None and not self.exposed

    # The engine's side. Each returns the flat array, which stays at one address on one device.

    def peek(self) -> HostArray:
        """The contents on the host, to be read at once and not kept."""
        if self.promise is not None:
            self._fulfil()
        if self._host is None:
            self._host = np.zeros(self.capacity, np.float32)
        if self._outgoing:
            self._outgoing()
            self._outgoing = None
        if self._host_stale:
            assert self._device is not None
            if self._incoming:
                self._host[...], self._incoming = self._incoming()[0], None
            else:
                self._device.download(self._array, self._host)
            self._host_stale = False
        return self._host

    def take_in(self) -> None:
        """Makes `version` current, and moves nothing."""
        if self.promise is not None:
            self._fulfil()
        if self.exposed and self not in _call.touched:
            _call.touched.add(self)
            self._change()
            self._device_stale = True

    def read(self, device: Device) -> Array:
        if self.promise is not None or self.exposed:
            self.take_in()
        if device.is_host:
            return self.peek()
        if self._device_stale or device is not self._device:
            self._move_to(device)
        return self._array

    def copy_to(self, device: Device, target: Array) -> None:
        """Fills a flat array on a card, without making this buffer take room there."""
        if self._device and self._device.dlpack_id == device.dlpack_id and not self._device_stale:
            target[...] = self.address(self._device)[: target.size]
        else:
            device.upload(self.peek()[: target.size], target)

    def address(self, device: Device) -> Array:
        """The array alone, whose contents mean nothing until one of the others is called."""
        if device.is_host:
            if self._host is None:
                self._host = np.zeros(self.capacity, np.float32)
            return self._host
        if device not in self._arrays:
            self._arrays[device] = device.empty(self.capacity)
        return self._arrays[device]

    def modify(self, device: Device) -> Array:
        """For reading and then writing."""
        if (
            self._host_stale
            and device is self._device
            and not (self.exposed or self.promise or self._snapshot or self._incoming)
        ):
            self.version += 1  # the usual case in training, a thousand times a step
            Watch.events += self.watched
            return self._array
        array = self.read(device)
        self._written(device)
        return array

    def overwrite(self, device: Device, count: int) -> Array:
        """For writing the first `count` elements without reading them."""
        self.promise = None
        if not self.exposed and self._host_stale and device is self._device:
            return self.modify(device)
        if count < self.capacity or not (device.is_host or device is self._device):
            return self.modify(device)
        if self.exposed:
            _call.touched.add(self)
        self._written(device)
        return self.peek() if device.is_host else self._array

    def assign(self, values: Array, device: Device) -> None:
        """Overwrites the first elements with an array that is on `device`."""
        self.overwrite(device, values.size)[: values.size].reshape(values.shape)[...] = values

    def store(self, values: Array) -> None:
        """Overwrites the first elements with a host array."""
        if values.size == self.capacity:
            if self._device and not (self._device_stale or self.held) and values.dtype == "float32":
                self.exposed = False  # it was last used on a card, so it goes straight there
                self._device.upload(values.ravel(), self.overwrite(self._device, self.capacity))
                return
            self.promise = None
            self._change()
            self._host_stale = False
        host = self.peek()
        self._change()
        host[: values.size].reshape(values.shape)[...] = values
        self._device_stale = True

    def defer(self, promise: Promise) -> None:
        """Replaces the contents with a promise of them. The buffer must not be held."""
        if self._snapshot is not None:
            self._change()
        self.exposed = False
        self.promise = promise

    def send_home(self) -> None:
        """Queues the download behind the work in progress, if the user has ever read this."""
        if self._host_stale and self._owner is not None:
            assert self._device is not None
            self._incoming = self._device.download_soon([self._array])

    # Keeping old contents for checkpoints.

    def snapshot(self) -> Snapshot:
        """Pins the present contents. Call `read` or a writer first."""
        snapshot = self._snapshot() if self._snapshot else None
        if snapshot is None:
            snapshot = Snapshot(self)
            self._snapshot = weakref.ref(snapshot)
        return snapshot

    def move_snapshot(self, spare: Memory) -> None:
        """Spares a copy: the caller is about to write the old contents to `spare` itself."""
        snapshot = self._snapshot() if self._snapshot else None
        if snapshot is not None:
            snapshot.memory, spare._snapshot = spare, self._snapshot
        self._snapshot = None

    def _change(self) -> None:
        self.version += 1
        Watch.events += self.watched
        if self._snapshot is None:
            return
        snapshot, self._snapshot = self._snapshot(), None
        if snapshot is not None:
            snapshot.memory = copy = Memory(self.capacity)
            copy.version = 1
            if self._device_stale:
                copy._host = None if self._host is None else self._host.copy()
            else:
                assert self._device is not None
                copy._array, copy._device = self._device.clone(self._array), self._device
                copy._arrays[self._device] = copy._array
                copy._host_stale, copy._device_stale = True, False

    # Moving contents about.

    def _written(self, device: Device) -> None:
        self._change()
        self._incoming = None
        self._host_stale, self._device_stale = not device.is_host, device.is_host

    def _move_to(self, device: Device) -> None:
        if device is not self._device:
            if self._host_stale:
                self.peek()
            self._array, self._device = self.address(device), device
        if self._host is None:
            device.zero(self._array)
        else:
            self._outgoing = device.upload_soon(self._host, self._array)
        self._device_stale = False

    def _fulfil(self) -> None:
        promise, self.promise = self.promise, None
        assert promise is not None
        try:
            promise.fulfil(self)
        except BaseException:
            self.promise = promise
            raise

    def _publish(self) -> None:
        if not self.held:
            self.exposed = False
        elif self._device_stale:
            self._change()  # the host array is the only copy, and the user can write to it
        else:
            self.peek()


def _count_unheld() -> int:
    memory = Memory(1)
    memory.expose()
    return memory._references()


_UNHELD = _count_unheld()
