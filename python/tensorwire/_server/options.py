"""A server's options, and their checks."""

from collections.abc import Iterable
from dataclasses import dataclass

from .._rpc import checks
from .._rpc.tls import PemParts

Endpoint = tuple[str, int]


@dataclass(kw_only=True)
class Options:
    """The native server reads the fields that it needs by name."""

    max_request_bytes: int
    max_decoded_bytes: int
    max_inflight_bytes: int
    max_queued_calls: int
    stall_timeout: float
    stuck_timeout: float | None
    tokens: list[str]
    cors: list[str]
    tls: PemParts | None
    access_log: str | None
    metrics_path: str | None
    tensor_content: bool
    mmdeploy_compat: bool
    shared_memory: bool
    probes_only: bool
    """Interceptors see only servicers, so nothing else may answer unless something else guards it."""
    busy_poll: bool
    servicer_workers: int
    serves_grpc: bool = True
    serves_http: bool = True
    serves_metrics: bool = True
    http_timeout: float | None = None
    """The deadline of each plain HTTP request."""

    def __post_init__(self) -> None:
        for name in ("max_request_bytes", "max_decoded_bytes", "max_inflight_bytes", "max_queued_calls"):
            setattr(self, name, checks.positive(name, getattr(self, name)))
        self.servicer_workers = checks.positive("servicer_workers", self.servicer_workers)
        if self.stall_timeout == 0:
            raise ValueError("stall_timeout must be above zero; math.inf turns it off")
        self.stall_timeout = checks.seconds("stall_timeout", self.stall_timeout)
        if self.stuck_timeout is not None:
            self.stuck_timeout = checks.seconds("stuck_timeout", self.stuck_timeout)
        if self.access_log not in (None, "text", "json"):
            raise ValueError(f"access_log must be 'text', 'json' or None, not {self.access_log!r}")
        if self.metrics_path is not None and not self.metrics_path.startswith("/"):
            raise ValueError(f"metrics_path must start with a slash, unlike {self.metrics_path!r}")

    def refuse_unguarded(self, what: str) -> None:
        if self.probes_only:
            raise ValueError(
                f"interceptors see only the calls to servicers, so {what} would answer past them. Guard the whole "
                "server with token= or with client certificates (tls= with ca), or serve models from a second Server"
            )


def tokens_of(token: str | Iterable[str] | None) -> list[str]:
    tokens = [] if token is None else [token] if isinstance(token, str) else list(token)
    if token is not None and not tokens:
        raise ValueError("token lists no token; pass None to serve without one")
    return [checks.token(token) for token in tokens]


def endpoints(host: str, port: int, http_port: int | None) -> list[Endpoint]:
    found = [(host, port)]
    if http_port is not None and (http_port != port or not port or host.startswith("unix:")):
        found.append(("127.0.0.1" if host.startswith("unix:") else host, http_port))
    for _, number in found:
        checks.port(number)
    return found
