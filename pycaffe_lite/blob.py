"""Blob: an array of values and an array of their gradients."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, SupportsIndex

import numpy as np
from numpy.typing import ArrayLike

from pycaffe_lite.arrays import Device, HostArray, Shape
from pycaffe_lite.errors import ShapeError, Where
from pycaffe_lite.memory import Memory, hand_back

#: Caffe's limits.
MAX_AXES = 32
MAX_COUNT = 2**31 - 1


def check_shape(shape: Shape, where: Where | None = None, what: str = "a blob") -> None:
    if len(shape) > MAX_AXES:
        raise ShapeError(where, f"{what} would have {len(shape)} axes; the limit is {MAX_AXES}")
    if any(size < 0 for size in shape):
        raise ShapeError(where, f"{what} would have shape {shape}; sizes cannot be negative")
    count = math.prod(max(size, 1) for size in shape)
    if count > MAX_COUNT:
        raise ShapeError(
            where,
            f"{what} would have shape {shape} and take {4 * count:,} bytes; the limit is "
            f"{MAX_COUNT:,} elements, so use a smaller batch or input",
        )


class BlobShape(tuple[int, ...]):
    """A tuple that also equals a list of the same sizes."""

    __slots__ = ()
    __hash__ = tuple.__hash__

    def __eq__(self, other: object) -> bool:
        return tuple(self) == (tuple(other) if isinstance(other, list) else other)

    def __ne__(self, other: object) -> bool:
        return not self == other


class Revision:
    """Counts changes to the shapes and buffers of a net's blobs, to tell when plans are stale."""

    __slots__ = ("count",)

    def __init__(self) -> None:
        self.count = 0


class Blob:
    """`data` and `diff` are live, C-contiguous float32 NumPy views, on every device."""

    #: Set by `runtime`, which comes later in the order of imports.
    _current_device: ClassVar[Callable[[], Device]]

    def __init__(self, *shape: SupportsIndex | Iterable[SupportsIndex]) -> None:
        self._shape = _as_shape(shape)
        self._count = math.prod(self._shape)
        self._data = Memory(self._count)
        self._diff = Memory(self._count)
        self._revision = Revision()

    @property
    def data(self) -> HostArray:
        return self._view(self._data.expose())

    @data.setter
    def data(self, values: ArrayLike) -> None:
        self.data[...] = values

    @property
    def diff(self) -> HostArray:
        return self._view(self._diff.expose())

    @diff.setter
    def diff(self, values: ArrayLike) -> None:
        self.diff[...] = values

    @property
    def shape(self) -> BlobShape:
        return BlobShape(self._shape)

    @property
    def count(self) -> int:
        return self._count

    @property
    def num(self) -> int:
        return self._legacy_size(0)

    @property
    def channels(self) -> int:
        return self._legacy_size(1)

    @property
    def height(self) -> int:
        return self._legacy_size(2)

    @property
    def width(self) -> int:
        return self._legacy_size(3)

    def reshape(self, *shape: SupportsIndex | Iterable[SupportsIndex]) -> None:
        """Takes sizes, or one sequence of them.

        Up to the largest size so far, the buffer and its flat contents are kept. Beyond it the
        blob is new and zero, and older views keep their values but are no longer the blob's.
        """
        self._resize(_as_shape(shape))

    def __dlpack__(self, **options: Any) -> Any:
        """`data` where it lives, without a copy. On a GPU it is good until the net's next call."""
        device = Blob._current_device()
        if device.is_host:
            return self.data.__dlpack__(**options)
        try:
            return device.export(self._view(self._data.modify(device)), options)
        finally:
            hand_back()

    def __dlpack_device__(self) -> tuple[int, int]:
        return Blob._current_device().dlpack_id

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self._peek().copy(), self._peek(diff=True).copy())

    def __repr__(self) -> str:
        return f"<Blob {self._shape}>"

    def _resize(self, shape: Shape) -> None:
        if shape == self._shape:
            return
        self._shape, self._count = shape, math.prod(shape)
        self._revision.count += 1
        if self._count > self._data.capacity:
            self._data = Memory(self._count, self._data.slot)
        if self._count > self._diff.capacity:
            self._diff = Memory(self._count, self._diff.slot)

    def _share_data(self, other: Blob) -> None:
        if self._data is not other._data:
            self._data = other._data
            self._revision.count += 1

    def _view(self, flat: Any) -> Any:
        return flat[: self._count].reshape(self._shape)

    def _peek(self, diff: bool = False) -> HostArray:
        """The values on the host, for our own code to read at once. Unlike `data` it is free."""
        return self._view((self._diff if diff else self._data).peek())

    def _store(self, values: Any, diff: bool = False) -> None:
        """Overwrites the blob with a host array of the same size, without exposing it."""
        assert np.size(values) == self._count
        (self._diff if diff else self._data).store(np.asarray(values))

    def _legacy_size(self, axis: int) -> int:
        if len(self._shape) > 4:
            raise ShapeError(
                None, f"num, channels, height and width do not describe {self._shape}; use shape"
            )
        return self._shape[axis] if axis < len(self._shape) else 1


class BlobVec(list[Blob]):
    """A layer's learnable blobs, bottoms or tops."""

    def add_blob(self, *shape: SupportsIndex | Iterable[SupportsIndex]) -> None:
        self.append(Blob(*shape))

    def __setitem__(self, index: Any, value: Any) -> None:
        super().__setitem__(
            index, list(map(_checked, value)) if isinstance(index, slice) else _checked(value)
        )

    def append(self, blob: Blob) -> None:
        super().append(_checked(blob))

    def extend(self, blobs: Iterable[Blob]) -> None:
        super().extend(list(map(_checked, blobs)))

    def insert(self, index: SupportsIndex, blob: Blob) -> None:
        super().insert(index, _checked(blob))


def _checked(blob: object) -> Blob:
    if not isinstance(blob, Blob):
        raise TypeError(
            f"only a Blob can go here, not {type(blob).__name__}; to set a blob's values, "
            "write blob.data[...] = values"
        )
    return blob


def _rebuild(data: HostArray, diff: HostArray) -> Blob:
    blob = Blob(data.shape)
    blob._store(data)
    blob._store(diff, diff=True)
    return blob


def _as_shape(sizes: tuple[Any, ...]) -> Shape:
    if len(sizes) == 1 and np.iterable(sizes[0]):
        sizes = tuple(sizes[0])
    try:
        shape = tuple(operator.index(size) for size in sizes)
    except TypeError:
        raise TypeError(f"a shape is made of whole numbers, not {sizes!r}") from None
    check_shape(shape)
    return shape
