"""The batches of a Data layer."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Sequence

import numpy as np

from pycaffe_lite.core.arrays import HostArray, Shape
from pycaffe_lite.core.errors import CaffeError, DataError
from pycaffe_lite.core.ranks import Shard
from pycaffe_lite.data.batch import Batch, RawImages
from pycaffe_lite.data.cache import ImageCache, look_up
from pycaffe_lite.data.datums import datum_pixels, label_shape, marked_floats, parse_datum
from pycaffe_lite.data.decoders import Decoded
from pycaffe_lite.data.images import Colors, Room
from pycaffe_lite.data.lmdb_file import LmdbFile
from pycaffe_lite.data.prefetch import Workspace
from pycaffe_lite.data.problems import within
from pycaffe_lite.data.records import (
    Cursor,
    Database,
    Extent,
    Record,
    empty_error,
    read_values,
    record_name,
)
from pycaffe_lite.data.sampling import Epochs
from pycaffe_lite.data.transform import Content, Transform
from pycaffe_lite.formats import caffe_pb2 as pb

#: What follows the pixels in a plain Datum: its label, and `encoded: false`. Both are optional.
_TAIL = re.compile(rb"(\x28[\x80-\xff]{0,9}[\x00-\x7f])?(\x38\x00)?")
_MAX_TAIL_BYTES = 13
#: Copying is shared between threads in parts of about this size.
_PART_BYTES = 4 << 20


class DatumReader:
    """Reads in key order and wraps round, or with `shuffle` in a new order for each epoch."""

    def __init__(
        self,
        database: Database,
        batch_size: int,
        transform: Transform,
        colors: Colors,
        shuffle: bool,
        shard: Shard,
        cache: ImageCache | None,
        read_vector: Callable[[bytes], Sequence[float]] = marked_floats,
    ) -> None:
        #: Finds a record's label of several numbers. Without one in the first, labels are classes.
        self._read_vector = read_vector
        self._label_size = 0
        self._database = database
        self._batch_size = batch_size
        self._transform = transform
        self._colors: Colors = colors
        self._cursor = Cursor(database)
        self._shuffle = shuffle
        self._shard = shard
        self._cache = cache
        #: The records whose images are cached, which then need no look into the file.
        self._found: dict[int, Record] = {}
        self.shares_out = False
        self.reseed(transform.seed)
        #: The bytes before the pixels and the image's shape, if the first record is a plain one.
        self._layout: tuple[bytes, Shape] | None = None

    def reseed(self, seed: int) -> None:
        self._transform.seed = seed
        self._epochs = Epochs(self._database.count() or 0, seed if self._shuffle else None)

    def _first_record(self) -> Record:
        if self._shuffle and not isinstance(self._database, LmdbFile):
            raise DataError(
                None, "shuffle needs an LMDB, but this is a LevelDB; convert the data to LMDB"
            )
        record = next(iter(self._database), None)
        if record is None:
            raise empty_error(self._database)
        return record

    def shapes(self) -> list[Shape]:
        record = self._first_record()
        try:
            datum = parse_datum(record.value())
            pixels = datum_pixels(datum, self._colors, record.key)
            shape, output_shape = (
                pixels.shape,
                self._transform.output_shape(pixels.transpose(1, 2, 0)),
            )
        except CaffeError as error:
            raise within(record_name(self._database, record), error) from error.__cause__
        self._take_after(datum)
        self._label_size = len(self._read_vector(record.value()))
        if datum.data and not (self.shares_out or self._label_size):
            plain = pb.Datum(channels=shape[0], height=shape[1], width=shape[2], data=datum.data)
            self._layout = plain.SerializeToString()[: -len(datum.data)], shape
        return [(self._batch_size, *output_shape), label_shape(self._batch_size, self._label_size)]

    def _take_after(self, first: pb.Datum) -> None:
        self.shares_out = first.encoded or not self._transform.only_crops
        self._cache = self._cache if first.encoded else None

    def load(self, index: int, workspace: Workspace) -> Batch | Callable[[], Batch]:
        positions = self._shard.positions(index, self._batch_size)
        try:
            records = self._records(positions)
        except CaffeError:
            self._database.check_unchanged()
            raise
        rest = functools.partial(self._read, records, positions, workspace)
        return rest if self.shares_out else rest()

    def _read(self, records: list[Record], positions: range, workspace: Workspace) -> Batch:
        try:
            if self._label_size:
                return [self._load_any(records, positions, workspace)[0], self._vectors(records)]
            return self._load_plain(records, positions, workspace) or self._load_any(
                records, positions, workspace
            )
        finally:
            self._database.check_unchanged()

    def _vectors(self, records: list[Record]) -> HostArray:
        labels = [self._read_vector(record.value()) for record in records]
        for record, label in zip(records, labels):
            if len(label) != self._label_size:
                raise DataError(
                    None,
                    f"{record_name(self._database, record)}: its label has {len(label)} number(s) "
                    f"and the first record's {self._label_size}; give all as many",
                )
        return np.array(labels, np.float32).reshape(label_shape(len(labels), self._label_size))

    def close(self) -> None:
        self._database.close()

    def _records(self, positions: range) -> list[Record]:
        if (self._shuffle or positions.step > 1) and isinstance(self._database, LmdbFile):
            return [self._record(self._database, at) for at in self._epochs.indices(positions)]
        records = self._cursor.read(positions.start, positions.stop - positions.start)
        return records[:: positions.step]

    def _record(self, database: LmdbFile, index: int) -> Record:
        record = self._found.get(index) or database.record(index)
        if self._cache and record.key in self._cache.images and isinstance(record.stored, Extent):
            self._found[index] = record
        return record

    def _load_plain(
        self, records: list[Record], positions: range, workspace: Workspace
    ) -> Batch | None:
        """Moves pixels from the file to the batch in one copy, with no parsing.

        It gives None unless every record turns out to be laid out like the database's first.
        """
        if self._layout is None:
            return None
        head, shape = self._layout
        body_bytes = len(head) + shape[0] * shape[1] * shape[2]
        values = [record.stored for record in records]
        sizes = [value.size if isinstance(value, Extent) else len(value) for value in values]
        if min(sizes) < body_bytes or max(sizes) > body_bytes + _MAX_TAIL_BYTES:
            return None
        pixels = workspace.buffer((len(records), *shape), np.uint8)
        rows, row_bytes = pixels.data.cast("B"), body_bytes - len(head)
        targets = [
            (bytearray(len(head)), rows[start : start + row_bytes], bytearray(size - body_bytes))
            for start, size in zip(range(0, len(rows), row_bytes), sizes)
        ]
        count = min(max(pixels.nbytes // _PART_BYTES, 1), workspace.workers.count)
        step = -(-len(values) // count)

        def copy(start: int) -> None:
            read_values(values[start : start + step], targets[start : start + step])

        workspace.workers.run(copy, range(0, len(values), step))
        tails = [bytes(tail) for _, _, tail in targets]
        labels = {tail: parse_datum(tail).label for tail in set(tails) if _TAIL.fullmatch(tail)}
        if any(found != head for found, _, _ in targets) or len(labels) != len(set(tails)):
            return None
        return [
            self._transform.whole(pixels, positions),
            np.array([labels[tail] for tail in tails], np.float32),
        ]

    def _load_any(self, records: list[Record], positions: range, workspace: Workspace) -> Batch:
        return self._gather(self._transform, _decode, Content, records, positions, workspace)

    def _gather(
        self,
        transform: Transform,
        decode: Callable[[Record, Colors, Room | None], Decoded],
        content: Callable[[range], Content],
        records: list[Record],
        positions: range,
        workspace: Workspace,
    ) -> tuple[RawImages | HostArray, HostArray]:
        jobs, keep = look_up(
            self._cache,
            [record.key for record in records],
            lambda item: functools.partial(decode, records[item], self._colors),
        )

        def name(item: int) -> str:
            return record_name(self._database, records[item])

        return transform.gather(jobs, name, positions, workspace, keep, content, self.shares_out)


def _decode(record: Record, colors: Colors, room: Room | None) -> Decoded:
    datum = parse_datum(record.value())
    return datum_pixels(datum, colors, record.key, room).transpose(1, 2, 0), datum.label
