"""The origins in `cors=`, from how people type them to how browsers send them."""

import contextlib
import ipaddress
import re
from collections.abc import Iterable

_ORIGIN = re.compile(r"([a-z][a-z0-9+.-]*)://(\[[0-9a-f:.]+\]|[\w.-]+)(?::([0-9]{1,5}))?/?")
_DEFAULT_PORTS = {"http": 80, "https": 443}


def origins_of(cors: str | Iterable[str] | None) -> list[str]:
    """Each text may list several, with commas between them."""
    if isinstance(cors, bool):
        raise TypeError(f"cors takes origins, such as ['https://app.example'] or ['*'], not {cors}")
    texts = [cors] if isinstance(cors, str) else cors or ()
    return [_origin(part.strip()) for text in texts for part in text.split(",") if part.strip()]


def _origin(text: str) -> str:
    if text == "*":
        return text
    if found := _ORIGIN.fullmatch(text.lower()):
        scheme, host, port = found.groups()
        with contextlib.suppress(ValueError):
            if not port or int(port) == _DEFAULT_PORTS.get(scheme):
                return f"{scheme}://{_host(host)}"
            if int(port) < 1 << 16:
                return f"{scheme}://{_host(host)}:{int(port)}"
    raise ValueError(f"{text!r} is no origin for CORS: {_fault(text.lower())}")


def _host(host: str) -> str:
    if host.startswith("["):
        return f"[{ipaddress.IPv6Address(host[1:-1]).compressed}]"
    encoded = host.encode("idna")
    # Python's IDNA is older than the browsers', and would turn a few letters into another site's name.
    if not host.isascii() and encoded.decode("idna") != host:
        raise ValueError(host)
    return encoded.decode()


def _fault(text: str) -> str:
    if text == "null" or text.startswith("file:"):
        return "any site can pose as a local file, so serve the page over HTTP and list that origin"
    if "*" in text:
        return "list each one in full, or '*' alone for all"
    if "://" not in text:
        return "it must start with http:// or https://"
    if not text.isascii():
        return "write its host in ASCII, as browsers send it (xn--...)"
    return "give only a scheme, a host and perhaps a port, as in 'http://localhost:3000'"
