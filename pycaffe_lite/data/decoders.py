"""Processes that decode images into shared memory, for machines with many cores.

Threads decode outside the GIL too, but each image hands it over several times, which on 16 cores
left two thirds of them idle. The processes only ever save time: an image that fails, warns or does
not fit is left to a thread, and so is everything until they have started, or if they die.
"""

from __future__ import annotations

import contextlib
import functools
import mmap
import os
import signal
import subprocess
import sys
import threading
import warnings
import weakref
from collections.abc import Callable, Sequence
from multiprocessing.connection import Connection, Pipe
from queue import SimpleQueue
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from pycaffe_lite.core import settings
from pycaffe_lite.data.images import Room

#: An (H, W, C) image, and its label or its objects.
Decoded: TypeAlias = tuple[NDArray[Any], Any]
#: Decodes one image, into the room that it is offered if it can. It must survive pickling.
Job: TypeAlias = Callable[[Room], Decoded]

_LEAST_CORES = 4
#: A job that reads fewer images is over before the processes would have started.
_LEAST_IMAGES = 500
_PROGRAM = f"import sys, {__name__} as decoders; decoders.serve(sys.argv[1:])"


def path_of(descriptor: int) -> str:
    """By which the processes can open a file that this one has open."""
    return f"/proc/{os.getpid()}/fd/{descriptor}"


class _SharedMemory(mmap.mmap):
    """Unlike files in /dev/shm, it has no small limit in a container, and leaves nothing behind."""

    path: str
    inode: int


class Decoders:
    """Several threads may call `decode` at once."""

    def __init__(self, cores: int) -> None:
        self._cores = cores
        self._is_wanted = (
            cores >= _LEAST_CORES and sys.platform == "linux" and not settings.disabled("decoders")
        )
        self._images_asked = 0
        self._lock = threading.Lock()
        self._process: subprocess.Popen[bytes] | None = None
        self._connections: list[Connection] = []
        self._idle: SimpleQueue[Connection] = SimpleQueue()
        self._are_ready = False

    def new_buffer(self, nbytes: int) -> NDArray[np.uint8]:
        if not self._is_wanted:
            return np.empty(nbytes, np.uint8)
        descriptor = os.memfd_create("pycaffe-lite-images")
        os.ftruncate(descriptor, nbytes)
        memory = _SharedMemory(descriptor, nbytes)
        memory.path, memory.inode = path_of(descriptor), os.fstat(descriptor).st_ino
        weakref.finalize(memory, os.close, descriptor)
        return np.ndarray(nbytes, np.uint8, memory)

    def are_ready_for(self, images: int) -> bool:
        """Starts them once enough images have been asked for."""
        with self._lock:
            self._images_asked += images
            if self._is_wanted and not self._process and self._images_asked > _LEAST_IMAGES:
                self._start()
            if self._process and not self._are_ready:
                self._are_ready = self._connections[0].poll()
                if self._are_ready:
                    with contextlib.suppress(EOFError):
                        self._connections[0].recv()
            return self._are_ready

    def decode(
        self, jobs: Sequence[Job], buffer: Any, start: int, end: int
    ) -> list[Decoded | None]:
        """Fills that part of one of our buffers."""
        places = self.run(functools.partial(_decode, start, end, jobs), buffer)
        places = places or [None] * len(jobs)
        return [p and (np.ndarray(p[0], np.uint8, buffer, p[1], p[2]), p[3]) for p in places]

    def run(self, task: Callable[[NDArray[np.uint8]], Any], buffer: Any) -> Any:
        """What a process's `task(buffer)` gives, or None if it fails or warns."""
        connection = self._idle.get()
        try:
            connection.send((os.getcwd(), buffer.base.path, buffer.base.inode, task))
            return connection.recv()
        except (EOFError, OSError):
            return None
        finally:
            self._idle.put(connection)

    def _start(self) -> None:
        ours, theirs = zip(*(Pipe() for _ in range(self._cores)))
        descriptors = [connection.fileno() for connection in theirs]
        paths = {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
        try:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *map(str, descriptors)],
                env=os.environ | paths | {"OPENBLAS_NUM_THREADS": "1"}, cwd="/",
                stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
                pass_fds=descriptors, start_new_session=True,  # so that Ctrl-C is ours alone
            )  # fmt: skip
        except OSError:
            self._is_wanted = False
        self._connections = list(ours)
        for connection, other_end in zip(ours, theirs):
            self._idle.put(connection)
            other_end.close()

    def close(self) -> None:
        for connection in self._connections:
            connection.close()
        if self._process:
            self._process.terminate()
            self._process.wait()


def serve(descriptors: list[str]) -> None:
    """The processes' program. It forks once it has imported, so that they share that memory."""
    from PIL import Image

    Image.init()
    warnings.simplefilter("error")
    connections = [Connection(int(number)) for number in descriptors]
    children: list[int] = []

    def end_children(*_: object) -> None:
        for child in children:
            os.kill(child, signal.SIGKILL)

    signal.signal(signal.SIGTERM, end_children)
    connections[0].send("ready")
    while connections:
        connection = connections.pop()
        if child := os.fork():
            children.append(child)
            connection.close()
            continue
        for other in connections:
            other.close()
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        while True:  # until the connection ends, which raises
            folder, path, inode, task = connection.recv()
            os.chdir(folder)
            result = None
            with contextlib.suppress(Exception):
                result = task(_mapped(path, inode))
            connection.send(result)
    while children:
        children.remove(os.wait()[0])


@functools.lru_cache(32)
def _mapped(path: str, inode: int) -> NDArray[np.uint8]:
    return np.asarray(np.memmap(path, mode="r+"))


def _decode(start: int, end: int, jobs: Sequence[Job], buffer: NDArray[np.uint8]) -> list[Any]:
    """The shape, offset, strides and label of each image, or None."""

    def room(nbytes: int) -> NDArray[np.uint8]:
        nonlocal start
        if start + nbytes > end:
            raise MemoryError
        start += nbytes
        return buffer[start - nbytes : start]

    def place(job: Job) -> Any:
        with contextlib.suppress(Exception):
            pixels, label = job(room)
            if not np.may_share_memory(pixels, buffer):
                decoded, pixels = pixels, room(pixels.size).reshape(pixels.shape)
                np.copyto(pixels, decoded, "no")
            return pixels.shape, pixels.ctypes.data - buffer.ctypes.data, pixels.strides, label

    return list(map(place, jobs))
