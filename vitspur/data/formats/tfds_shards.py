"""The examples of a prepared TFDS dataset are read from its shards, without TensorFlow."""

import os
import struct
from collections.abc import Callable, Iterator
from pathlib import Path

RECORDS_AT_A_TIME = 256
TFRECORD_HEADER = struct.Struct("<QI")  # a record's length, and that length's checksum
TFRECORD_FOOTER_BYTES = 4


def _tfrecord(path: Path) -> Iterator[bytes]:
    """TFDS itself needs TensorFlow for this, its default format."""
    size = path.stat().st_size
    with path.open("rb") as file:
        while header := file.read(TFRECORD_HEADER.size):
            length, _ = TFRECORD_HEADER.unpack(header)
            if file.tell() + length + TFRECORD_FOOTER_BYTES > size:
                raise ValueError("it ends within a record")
            yield file.read(length)
            file.seek(TFRECORD_FOOTER_BYTES, os.SEEK_CUR)


def _array_record(path: Path) -> Iterator[bytes]:
    from array_record.python.array_record_module import ArrayRecordReader

    reader = ArrayRecordReader(str(path))
    count = reader.num_records()
    for start in range(0, count, RECORDS_AT_A_TIME):
        yield from reader.read(start, min(start + RECORDS_AT_A_TIME, count))
    reader.close()


def _parquet(path: Path) -> Iterator[bytes]:
    from pyarrow import parquet

    for batch in parquet.ParquetFile(path).iter_batches(RECORDS_AT_A_TIME, columns=["data"]):
        yield from batch.column(0).to_pylist()


# By TFDS's name for the format. Each yields serialised `tf.train.Example`s.
READERS: dict[str, Callable[[Path], Iterator[bytes]]] = {
    "tfrecord": _tfrecord,
    "array_record": _array_record,
    "parquet": _parquet,
}
