"""Where a client connects, from addresses as gRPC and HTTP write them."""

import ipaddress
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from .._rpc.tls import PemParts, Tls
from .._server.listener import unix_path

# gRPC servers drop a client that pings more often than every five minutes.
KEEPALIVE_SECONDS = 330
_GRPC_PORT = 443


class Target(NamedTuple):
    address: str
    authority: str
    prefix: str = ""
    server_name: str | None = None
    """None without TLS."""


class ChannelOptions(NamedTuple):
    targets: list[Target]
    is_http: bool
    tls: PemParts
    max_response_bytes: int
    retries: int
    keepalive: float


def to_targets(addresses: str | Iterable[str], is_http: bool, authority: str | None, tls: Tls | None) -> list[Target]:
    is_list = isinstance(addresses, Iterable) and not isinstance(addresses, str | bytes)
    listed: list[object] = list(addresses) if is_list else [addresses]
    if not listed:
        raise ValueError("address is an empty list")
    if authority is not None and not (isinstance(authority, str) and re.fullmatch(r"[\w.~:\[\]-]+", authority, re.A)):
        raise ValueError(f"authority must be HOST or HOST:PORT, not {authority!r}")
    targets = []
    for address in listed:
        if not isinstance(address, str):
            raise TypeError(f"address must be a str or a list of them, not {address!r}")
        for target in _parse(address.strip(), is_http):
            name = (tls and tls.server_name) or urlsplit(f"//{authority or target.authority}").hostname
            server_name = name if tls or target.server_name else None
            targets.append(target._replace(authority=authority or target.authority, server_name=server_name))
    return list(dict.fromkeys(targets))


def _parse(address: str, is_http: bool) -> Iterator[Target]:
    scheme, _, rest = address.partition(":")
    if scheme == "unix":
        yield Target(f"unix:{unix_path(address)}", "localhost")
    elif scheme == "unix-abstract" and rest:
        yield Target(address, "localhost")
    elif scheme == "dns" and rest.startswith("//") and not rest.startswith("///"):
        raise ValueError(f"{address!r} names a DNS server, but only the system's is asked; write dns:///HOST:PORT")
    elif scheme in ("dns", "ipv4", "ipv6") and not rest.isdigit():
        for part in rest.removeprefix("///").split(","):
            host = f"[{part.strip()}]" if scheme == "ipv6" and "[" not in part else part.strip()
            target = _parse_url(host, is_http, address, _GRPC_PORT)
            if scheme != "dns" and scheme != _family(target):
                raise ValueError(f"{part!r} is not an {scheme} address")
            yield target
    else:
        yield _parse_url(address, is_http, address)


def _family(target: Target) -> str | None:
    try:
        return f"ipv{ipaddress.ip_address(target.address.rpartition(':')[0].strip('[]')).version}"
    except ValueError:
        return None


def _parse_url(url: str, is_http: bool, given: str, default_port: int | None = None) -> Target:
    try:
        parts = urlsplit(url if "://" in url else f"//{url}")
        is_secure = parts.scheme in ("https", "grpcs")
        usual_port = 443 if is_secure else 80 if is_http and parts.scheme == "http" else None
        port, host, prefix = parts.port or usual_port or default_port, parts.hostname, parts.path.rstrip("/")
        is_plain = parts.scheme in ("", "http", "https", "grpc", "grpcs") and "@" not in parts.netloc
        if host and port and is_plain and (not parts.query if is_http else not prefix):
            named = f"[{host}]" if ":" in host else host.encode("idna").decode()
            # An ingress may route by the host as a browser would send it.
            authority = named if is_http and port == usual_port else f"{named}:{port}"
            return Target(f"{named}:{port}", authority, quote(prefix, "/%:@+,="), host if is_secure else None)
    except ValueError:
        pass
    forms = "HOST:PORT, http(s)://HOST[:PORT][/PREFIX]" if is_http else "HOST:PORT"
    advice = "" if is_http or "/" not in url.partition("://")[2].rstrip("/") else '; a path needs transport="http"'
    raise ValueError(f"an address is {forms} or unix:PATH, not {given!r}{advice}")
