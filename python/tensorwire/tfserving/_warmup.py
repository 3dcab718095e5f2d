"""TensorFlow Serving's warm-up files: TFRecords of `PredictionLog`."""

from collections.abc import Iterator
from os import PathLike

from .._native.weights import Records, predict_request

__all__ = ["predict_request", "read_records"]


def read_records(path: str | PathLike[str]) -> Iterator[bytes]:
    """Yield each payload of an uncompressed TFRecord file, once its checksums hold."""
    return Records(path)
