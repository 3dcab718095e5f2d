"""TLS settings, and the tokens that calls carry."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol, TypeVar

from .._rpc import checks
from .._rpc.metadata import Headers
from .._rpc.tls import Tls
from ._metadata import Pairs

_Credentials = TypeVar("_Credentials")


class AuthMetadataContext(NamedTuple):
    service_url: str
    method_name: str


AuthMetadataPluginCallback = Callable[[Pairs | None, BaseException | None], None]


class AuthMetadataPlugin(Protocol):
    """Passes the metadata for a call, or an error, to `callback`. It runs on a thread of its own, and may block."""

    def __call__(self, context: AuthMetadataContext, callback: AuthMetadataPluginCallback, /) -> None: ...


AuthMetadataContext.__module__ = AuthMetadataPlugin.__module__ = "tensorwire.grpc"


@dataclass(frozen=True, eq=False, repr=False)
class CallCredentials:
    """Metadata that is sent only over TLS."""

    __module__ = "tensorwire.grpc"

    _headers: Headers = field(default_factory=list)
    _plugins: tuple[AuthMetadataPlugin, ...] = ()


@dataclass(frozen=True, eq=False, repr=False)
class ChannelCredentials:
    __module__ = "tensorwire.grpc"

    _tls: Tls
    _for_calls: CallCredentials = field(default_factory=CallCredentials)


@dataclass(frozen=True, eq=False, repr=False)
class ServerCredentials:
    __module__ = "tensorwire.grpc"

    _tls: Tls | None


def checked(credentials: object, kind: type[_Credentials]) -> _Credentials:
    if not isinstance(credentials, kind):
        found = f"{type(credentials).__module__}.{type(credentials).__name__}"
        raise TypeError(f"expected the {kind.__name__} that tensorwire.grpc makes, not a {found}")
    return credentials


def ssl_channel_credentials(
    root_certificates: bytes | None = None, private_key: bytes | None = None, certificate_chain: bytes | None = None
) -> ChannelCredentials:
    """Each is PEM. The roots are by default those in GRPC_DEFAULT_SSL_ROOTS_FILE_PATH, or else the system's."""
    roots = (
        os.environ.get("GRPC_DEFAULT_SSL_ROOTS_FILE_PATH") or None if root_certificates is None else root_certificates
    )
    return ChannelCredentials(Tls(ca=roots, key=private_key, cert=certificate_chain))


def access_token_call_credentials(access_token: str) -> CallCredentials:
    """A bearer token."""
    return CallCredentials([("authorization", f"Bearer {checks.token(access_token)}".encode())])


def metadata_call_credentials(metadata_plugin: AuthMetadataPlugin, name: str | None = None) -> CallCredentials:
    """Asks the plug-in before each call."""
    return CallCredentials([], (metadata_plugin,))


def composite_call_credentials(*call_credentials: CallCredentials) -> CallCredentials:
    parts = [checked(part, CallCredentials) for part in call_credentials]
    headers = [header for part in parts for header in part._headers]
    return CallCredentials(headers, tuple(plugin for part in parts for plugin in part._plugins))


def composite_channel_credentials(
    channel_credentials: ChannelCredentials, *call_credentials: CallCredentials
) -> ChannelCredentials:
    channel = checked(channel_credentials, ChannelCredentials)
    return ChannelCredentials(channel._tls, composite_call_credentials(channel._for_calls, *call_credentials))


def ssl_server_credentials(
    private_key_certificate_chain_pairs: Sequence[tuple[bytes, bytes]],
    root_certificates: bytes | None = None,
    require_client_auth: bool = False,
) -> ServerCredentials:
    """As in grpcio, clients are asked for a certificate only with `require_client_auth`."""
    if len(private_key_certificate_chain_pairs) != 1:
        raise ValueError("tensorwire.grpc takes exactly one pair of a private key and a certificate chain")
    if require_client_auth and root_certificates is None:
        raise ValueError("require_client_auth needs root_certificates")
    ((key, chain),) = private_key_certificate_chain_pairs
    return ServerCredentials(Tls(key=key, cert=chain, ca=root_certificates if require_client_auth else None))


def insecure_server_credentials() -> ServerCredentials:
    return ServerCredentials(None)
