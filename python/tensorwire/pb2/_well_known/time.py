"""The methods of `google.protobuf.Timestamp` and `Duration`."""

import re
from datetime import UTC, datetime, timedelta, tzinfo
from time import time_ns
from typing import TYPE_CHECKING, Any

from .._message import full_name_of

_SECOND = 10**9
_EPOCH = datetime(1970, 1, 1)
_YEARS_1_TO_9999 = range(-62_135_596_800, 253_402_300_800)
_LONGEST_DURATION = 315_576_000_000


class _Nanoseconds:
    """Both types are a number of nanoseconds, which they split and round in their own ways."""

    __slots__ = ()

    if TYPE_CHECKING:
        seconds: int
        nanos: int

        def ToNanoseconds(self) -> int: ...
        def FromNanoseconds(self, nanos: int) -> None: ...
        def _in_units(self, unit: int) -> int: ...

    def ToMicroseconds(self) -> int:
        return self._in_units(10**3)

    def ToMilliseconds(self) -> int:
        return self._in_units(10**6)

    def ToSeconds(self) -> int:
        return self._in_units(_SECOND)

    def FromMicroseconds(self, micros: int) -> None:
        self.FromNanoseconds(_widen(micros) * 10**3)

    def FromMilliseconds(self, millis: int) -> None:
        self.FromNanoseconds(_widen(millis) * 10**6)

    def FromSeconds(self, seconds: int) -> None:
        self.FromNanoseconds(_widen(seconds) * _SECOND)

    def _store(self: Any, seconds: int, nanos: int) -> None:
        self.seconds, self.nanos = seconds, nanos


class TimestampMethods(_Nanoseconds):
    """What `google.protobuf.Timestamp` has beyond its fields."""

    __slots__ = ()

    def ToNanoseconds(self) -> int:
        _check_timestamp(self.seconds, self.nanos)
        return self.seconds * _SECOND + self.nanos

    def FromNanoseconds(self, nanos: int) -> None:
        parts = divmod(nanos, _SECOND)
        _check_timestamp(*parts)
        self._store(*parts)

    def _in_units(self, unit: int) -> int:
        return self.ToNanoseconds() // unit

    def GetCurrentTime(self) -> None:
        self.FromMicroseconds(time_ns() // 10**3)

    def ToDatetime(self, tzinfo: tzinfo | None = None) -> datetime:
        """Return the time in the zone `tzinfo`, or else as a naive time in UTC."""
        naive = _EPOCH + timedelta(microseconds=self.ToMicroseconds())
        return naive if tzinfo is None else naive.replace(tzinfo=UTC).astimezone(tzinfo)

    def FromDatetime(self, dt: datetime) -> None:
        """A naive time is taken to be in UTC."""
        if not hasattr(dt, "utcoffset"):
            raise TypeError(f"a Timestamp takes a datetime, not {type(dt)}")
        offset = dt.utcoffset() or timedelta()
        self.FromNanoseconds(_nanoseconds(dt.replace(tzinfo=None) - _EPOCH) - _nanoseconds(offset))

    def ToJsonString(self) -> str:
        """Return the time in the form of RFC 3339, in UTC."""
        return f"{self.ToDatetime().isoformat(timespec='seconds')}{_fraction(self.nanos)}Z"

    def FromJsonString(self, value: str) -> None:
        """Parse a time in the form of RFC 3339, with any offset."""
        form = r"([-\d]+T[:\d]+)(?:\.(\d{0,9}))?(?:Z|([+-])(\d\d?):(\d\d?))"
        whole, digits, sign, hours, minutes = _parse(form, value, "2001-02-03T04:05:06.7Z")
        offset = timedelta(hours=int(sign + hours), minutes=int(sign + minutes)) if sign else timedelta()
        elapsed = datetime.strptime(whole, "%Y-%m-%dT%H:%M:%S") - _EPOCH - offset
        self.FromNanoseconds(_nanoseconds(elapsed) + int(digits.ljust(9, "0")))

    def _internal_assign(self, value: datetime) -> None:
        self.FromDatetime(value)

    def __add__(self, other: Any) -> datetime:
        later: datetime = self.ToDatetime() + _native(other)
        return later

    __radd__ = __add__

    def __sub__(self, other: Any) -> Any:
        return self.ToDatetime() - _native(other)

    def __rsub__(self, other: datetime) -> timedelta:
        return other - self.ToDatetime()


class DurationMethods(_Nanoseconds):
    """What `google.protobuf.Duration` has beyond its fields."""

    __slots__ = ()

    def ToNanoseconds(self) -> int:
        return self.seconds * _SECOND + self.nanos

    def FromNanoseconds(self, nanos: int) -> None:
        seconds = _truncate(nanos, _SECOND)
        self._store(seconds, nanos - seconds * _SECOND)

    def _in_units(self, unit: int) -> int:
        return self.seconds * (_SECOND // unit) + _truncate(self.nanos, unit)

    def ToSeconds(self) -> int:
        return self.seconds

    def ToTimedelta(self) -> timedelta:
        return timedelta(microseconds=self.ToMicroseconds())

    def FromTimedelta(self, td: timedelta) -> None:
        if not hasattr(td, "days"):
            raise TypeError(f"a Duration takes a timedelta, not {type(td)}")
        self.FromNanoseconds(_nanoseconds(td))

    def ToJsonString(self) -> str:
        """Return the duration in seconds, as in "-1.500s"."""
        _check_duration(self.seconds, self.nanos)
        return f"{'-' if self.ToNanoseconds() < 0 else ''}{abs(self.seconds)}{_fraction(abs(self.nanos))}s"

    def FromJsonString(self, value: str) -> None:
        """Parse a duration in seconds, as in "-1.5s"."""
        sign, whole, digits = _parse(r"([+-]?)(\d+)(?:\.(\d*))?s", value, "1.5s")
        # Google's parser rounds what is finer than a nanosecond.
        seconds, nanos = int(sign + whole), round(float(f"{sign}0.{digits}") * _SECOND)
        _check_duration(seconds, nanos)
        self._store(seconds, nanos)

    def _internal_assign(self, value: timedelta) -> None:
        self.FromTimedelta(value)

    def __add__(self, other: Any) -> Any:
        return self.ToTimedelta() + _native(other)

    __radd__ = __add__

    def __sub__(self, other: Any) -> timedelta:
        shorter: timedelta = self.ToTimedelta() - _native(other)
        return shorter

    def __rsub__(self, other: Any) -> Any:
        return other - self.ToTimedelta()


def _check_timestamp(seconds: int, nanos: int) -> None:
    if not (_YEARS_1_TO_9999.start <= seconds < _YEARS_1_TO_9999.stop and 0 <= nanos < _SECOND):
        raise ValueError(f"{seconds} s and {nanos} ns are not a Timestamp, which lies in the years 1 to 9999")


def _check_duration(seconds: int, nanos: int) -> None:
    if abs(seconds) > _LONGEST_DURATION or abs(nanos) >= _SECOND or seconds * nanos < 0:
        raise ValueError(f"{seconds} s and {nanos} ns are not a Duration, which has one sign and at most 10,000 years")


def _widen(count: Any) -> Any:
    """numpy's integers would wrap when they are scaled."""
    return count.__index__() if hasattr(count, "__index__") else count


def _truncate(nanos: int, unit: int) -> int:
    return nanos // unit if nanos >= 0 else -(-nanos // unit)


def _nanoseconds(span: timedelta) -> int:
    return (span.days * 86_400 + span.seconds) * _SECOND + span.microseconds * 10**3


def _fraction(nanos: int) -> str:
    """No digits, or three, six or nine."""
    return f".{nanos:09}".removesuffix("000").removesuffix("000").removesuffix(".000")


def _parse(form: str, value: object, example: str) -> tuple[str, ...]:
    match = re.fullmatch(form, value) if isinstance(value, str) else None
    if not match:
        raise ValueError(f"expected a string such as {example!r}, got {value!r}")
    return match.groups("")


def _native(value: Any) -> Any:
    """Python's counterpart of a Timestamp or a Duration of either runtime."""
    name = full_name_of(type(value))
    if name == "google.protobuf.Timestamp":
        return value.ToDatetime()
    return value.ToTimedelta() if name == "google.protobuf.Duration" else value
