"""Listening sockets."""

import contextlib
import errno
import os
import socket
import stat
import sys
from pathlib import Path

_BACKLOG = 4096
_MAX_UNIX_PATH_BYTES = 107 if sys.platform == "linux" else 103


class Listener:
    """`host` is a name, an IP address or `unix:PATH`."""

    def __init__(self, host: str, port: int, reuse_port: bool = False) -> None:
        self._file: Path | None = None
        if host.startswith("unix:"):
            path = unix_path(host)
            _remove_if_stale(path)
            if len(os.fsencode(path)) > _MAX_UNIX_PATH_BYTES:
                raise OSError(errno.ENAMETOOLONG, f"a socket's path has at most {_MAX_UNIX_PATH_BYTES} bytes", path)
            self.socket = socket.create_server(path, family=_unix_family(), backlog=_BACKLOG)
            self._file = Path(path).absolute()
            self.address = f"unix:{path}"
            return
        host = host.strip("[]") or "0.0.0.0"
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        both = host == "::" and socket.has_dualstack_ipv6()
        self.socket = socket.create_server(
            (host, port), family=family, backlog=_BACKLOG, dualstack_ipv6=both, reuse_port=reuse_port
        )
        port = self.socket.getsockname()[1]
        self.address = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"

    def close(self) -> None:
        self.socket.close()
        if self._file:
            _remove_if_stale(self._file)


def unix_path(address: str) -> str:
    """gRPC writes both `unix:PATH` and `unix:///ABSOLUTE`."""
    return address.removeprefix("unix:").removeprefix("//")


def _unix_family() -> int:
    if sys.platform == "win32":
        raise OSError(errno.EAFNOSUPPORT, "Python has no Unix sockets on Windows; give a host and a port")
    return socket.AF_UNIX


def _remove_if_stale(path: str | Path) -> None:
    """Remove a socket file on which nothing listens, such as a killed server leaves."""
    with contextlib.suppress(FileNotFoundError), socket.socket(_unix_family()) as probe:
        probe.setblocking(False)
        if stat.S_ISSOCK(os.stat(path).st_mode) and probe.connect_ex(str(path)) == errno.ECONNREFUSED:
            os.unlink(path)
