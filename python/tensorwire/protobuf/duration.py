"""The methods of `Duration` as functions, as in `google.protobuf.duration`."""

from datetime import timedelta

from .duration_pb2 import Duration

__all__ = [
    "from_json_string",
    "from_microseconds",
    "from_milliseconds",
    "from_nanoseconds",
    "from_seconds",
    "from_timedelta",
    "to_json_string",
    "to_microseconds",
    "to_milliseconds",
    "to_nanoseconds",
    "to_seconds",
    "to_timedelta",
]


def from_json_string(value: str) -> Duration:
    (made := Duration()).FromJsonString(value)
    return made


def to_json_string(duration: Duration) -> str:
    return duration.ToJsonString()


def from_nanoseconds(nanos: int) -> Duration:
    (made := Duration()).FromNanoseconds(nanos)
    return made


def to_nanoseconds(duration: Duration) -> int:
    return duration.ToNanoseconds()


def from_microseconds(micros: int) -> Duration:
    (made := Duration()).FromMicroseconds(micros)
    return made


def to_microseconds(duration: Duration) -> int:
    return duration.ToMicroseconds()


def from_milliseconds(millis: int) -> Duration:
    (made := Duration()).FromMilliseconds(millis)
    return made


def to_milliseconds(duration: Duration) -> int:
    return duration.ToMilliseconds()


def from_seconds(seconds: int) -> Duration:
    (made := Duration()).FromSeconds(seconds)
    return made


def to_seconds(duration: Duration) -> int:
    return duration.ToSeconds()


def from_timedelta(td: timedelta) -> Duration:
    (made := Duration()).FromTimedelta(td)
    return made


def to_timedelta(duration: Duration) -> timedelta:
    return duration.ToTimedelta()
