"""The methods of `Timestamp` as functions, as in `google.protobuf.timestamp`."""

from datetime import datetime, tzinfo

from .timestamp_pb2 import Timestamp

__all__ = [
    "from_current_time",
    "from_json_string",
    "from_microseconds",
    "from_milliseconds",
    "from_nanoseconds",
    "from_seconds",
    "to_datetime",
    "to_json_string",
    "to_microseconds",
    "to_milliseconds",
    "to_nanoseconds",
    "to_seconds",
]


def from_json_string(value: str) -> Timestamp:
    (made := Timestamp()).FromJsonString(value)
    return made


def to_json_string(ts: Timestamp) -> str:
    return ts.ToJsonString()


def from_nanoseconds(nanos: int) -> Timestamp:
    (made := Timestamp()).FromNanoseconds(nanos)
    return made


def to_nanoseconds(ts: Timestamp) -> int:
    return ts.ToNanoseconds()


def from_microseconds(micros: int) -> Timestamp:
    (made := Timestamp()).FromMicroseconds(micros)
    return made


def to_microseconds(ts: Timestamp) -> int:
    return ts.ToMicroseconds()


def from_milliseconds(millis: int) -> Timestamp:
    (made := Timestamp()).FromMilliseconds(millis)
    return made


def to_milliseconds(ts: Timestamp) -> int:
    return ts.ToMilliseconds()


def from_seconds(seconds: int) -> Timestamp:
    (made := Timestamp()).FromSeconds(seconds)
    return made


def to_seconds(ts: Timestamp) -> int:
    return ts.ToSeconds()


def from_current_time() -> Timestamp:
    (made := Timestamp()).GetCurrentTime()
    return made


def to_datetime(ts: Timestamp, tz: tzinfo | None = None) -> datetime:
    return ts.ToDatetime(tz)
