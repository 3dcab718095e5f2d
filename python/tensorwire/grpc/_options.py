"""The `options` of channels and servers. Each is honoured, or is tuning that has no effect here, or is refused."""

import json
import operator
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from ._status import Compression

OptionPairs = Iterable[tuple[str, Any]]

_DEFAULT_RECEIVE_BYTES = 4 << 20
_LARGEST_MESSAGE_BYTES = 2**31 - 1
_FOR_BOTH = (
    "max_receive_message_length",
    "max_send_message_length",
    "max_message_length",
    "default_compression_algorithm",
)
# None of these guards or bounds anything.
_TUNING = frozenset(
    """
    enable_retries enable_channelz optimization_target lb_policy_name use_local_subchannel_pool client_idle_timeout_ms
    initial_reconnect_backoff_ms min_reconnect_backoff_ms max_reconnect_backoff_ms dns_min_time_between_resolutions_ms
    keepalive_time_ms keepalive_timeout_ms keepalive_permit_without_calls http2.max_pings_without_data
    http2.min_time_between_pings_ms http2.min_ping_interval_without_data_ms http2.bdp_probe http2.lookahead_bytes
    http2.max_frame_size http2.write_buffer_size
    """.split()  # noqa: SIM905
)


class Options(NamedTuple):
    max_receive_bytes: int
    max_send_bytes: int
    compression: Compression
    given: dict[str, Any]
    """By their names without `grpc.`."""


def read_options(pairs: OptionPairs | None, compression: int | None, honoured: Collection[str]) -> Options:
    given: dict[str, Any] = {}
    for key, value in pairs or ():
        key, value = (part.decode() if isinstance(part, bytes) else part for part in (key, value))
        name = key.removeprefix("grpc.")
        if name == key or not (name in honoured or name in _FOR_BOTH or _is_harmless(name, value)):
            raise ValueError(f"tensorwire.grpc cannot honour the option {key!r} with the value {value!r}")
        # In grpcio too, the first of a repeated option counts.
        given.setdefault(name, value)
    receive = "max_receive_message_length" if "max_receive_message_length" in given else "max_message_length"
    return Options(
        _size(given, receive, _DEFAULT_RECEIVE_BYTES),
        _size(given, "max_send_message_length", -1),
        Compression(given.get("default_compression_algorithm", 0) if compression is None else compression),
        given,
    )


def _is_harmless(name: str, value: Any) -> bool:
    match name:
        case "enable_http_proxy" | "http2.max_ping_strikes":
            return not value
        case "service_config":
            return set(json.loads(value)) <= {"loadBalancingConfig", "loadBalancingPolicy"}
    return name in _TUNING


def _size(given: dict[str, Any], name: str, default: int) -> int:
    try:
        size = operator.index(given.get(name, default))
    except TypeError:
        raise TypeError(f"the option 'grpc.{name}' must be an integer, not {given[name]!r}") from None
    return _LARGEST_MESSAGE_BYTES if size < 0 else min(size, _LARGEST_MESSAGE_BYTES)
