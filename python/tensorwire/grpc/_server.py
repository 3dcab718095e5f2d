"""Servers that offer only what was added to them."""

import contextlib
import errno
import re
import threading
from collections.abc import Iterable, Mapping
from concurrent.futures import Executor, Future, InvalidStateError, ThreadPoolExecutor
from typing import Any

from .._rpc import checks
from .._rpc.tls import PemParts, read_pem
from .._server import server as embedded
from .._server.listener import Listener
from .._server.running import Running
from .._server.servicers.handlers import Handlers, Hosting
from ._credentials import ServerCredentials, checked
from ._grpcio import interface
from ._options import OptionPairs, read_options
from ._status import Compression

_DEFAULT_PORT = 443
_DEFAULT_THREADS = 64


class Host(embedded.Server):
    """Our server, with its built-in routes off and its ports bound beforehand."""

    def __init__(self, max_request_bytes: int, max_calls: int | None, handlers: Handlers, threads: int) -> None:
        super().__init__(max_request_bytes=max_request_bytes, servicer_workers=threads, stuck_timeout=None)
        self._handlers, self._max_calls = handlers, max_calls
        self.ports: list[tuple[Listener, PemParts | None]] = []
        self._lifecycle.endpoints = []
        self._lifecycle.on_start(self._listen)

    def bind(self, host: str, port: int, reuses_port: bool) -> Listener:
        try:
            return Listener(host, port, reuse_port=reuses_port)
        except OSError as error:
            if host != "[::]" or error.errno not in (errno.EAFNOSUPPORT, errno.EADDRNOTAVAIL):
                raise
            return self.bind("0.0.0.0", port, reuses_port)

    def start_on(self, loop: Any) -> None:
        self._lifecycle.start(loop)

    def _listen(self, running: Running) -> None:
        running.native.serve_only_servicers(self._max_calls)
        for listener, tls in self.ports:
            running.native.listen(listener.socket, tls)


@interface
class BaseServer:
    """What the sync and the aio server share."""

    def __init__(
        self,
        pool: Executor | None,
        handlers: Iterable[Any] | None,
        interceptors: Iterable[Any] | None,
        options: OptionPairs | None,
        maximum_concurrent_rpcs: int | None,
        compression: Compression | None,
    ) -> None:
        read = read_options(options, compression, ["so_reuseport"])
        if maximum_concurrent_rpcs is not None:
            checks.natural("maximum_concurrent_rpcs", maximum_concurrent_rpcs)
        hosting = Hosting(read.max_send_bytes, read.compression, True, None if _is_plain(pool) else pool)
        threads = getattr(pool, "_max_workers", _DEFAULT_THREADS)
        self._host = Host(
            read.max_receive_bytes, maximum_concurrent_rpcs, Handlers(interceptors or (), hosting), threads
        )
        self._reuses_port = bool(read.given.get("so_reuseport"))
        self._has_started, self._stopped = False, threading.Event()
        self._stopped_future: Future[None] = Future()
        self._stopped_future.set_running_or_notify_cancel()  # So that no waiter can cancel it.
        self.add_generic_rpc_handlers(handlers or ())

    def add_generic_rpc_handlers(self, generic_rpc_handlers: Iterable[Any]) -> None:
        self._host.add_generic_rpc_handlers(generic_rpc_handlers)

    def add_registered_method_handlers(self, service_name: str, method_handlers: Mapping[str, Any]) -> None:
        self._host.add_registered_method_handlers(service_name, method_handlers)

    def add_insecure_port(self, address: str) -> int:
        """Bind `HOST:PORT` or `unix:PATH`, and return the port. Port 0 picks a free one."""
        return self.add_secure_port(address, ServerCredentials(None))

    def add_secure_port(self, address: str, server_credentials: ServerCredentials) -> int:
        """Like `add_insecure_port`, with TLS."""
        if self._has_started or self._stopped.is_set():
            raise ValueError("a port must be added before the server starts")
        tls = checked(server_credentials, ServerCredentials)._tls
        pem = read_pem(tls) if tls else None
        parts = re.fullmatch(r"(?!unix:)(?:dns:(?:///)?)?(.*):(\d+)", address)
        host, port = (parts[1] or "[::]", int(parts[2])) if parts else (address, _DEFAULT_PORT)
        try:
            listener = self._host.bind(host, port, self._reuses_port)
        except (OSError, OverflowError) as error:
            raise RuntimeError(f"Failed to bind to address {address}: {error}") from error
        self._host.ports.append((listener, pem))
        # grpcio calls a Unix socket port 1.
        return 1 if address.startswith("unix:") else int(listener.address.rpartition(":")[2])

    def _start(self, loop: Any) -> None:
        if self._has_started or self._stopped.is_set():
            raise ValueError("Cannot start already-started server!")
        self._has_started = True
        self._host.start_on(loop)

    def _stop(self, grace: float | None) -> None:
        try:
            self._host.stop(max(grace or 0, 0))
            for listener, _ in self._host.ports:
                listener.close()
        finally:
            self._stopped.set()
            with contextlib.suppress(InvalidStateError):
                self._stopped_future.set_result(None)

    def _stop_in_background(self, grace: float | None) -> None:
        threading.Thread(target=self._stop, args=[grace], name="tensorwire stop").start()


def _is_plain(pool: Executor | None) -> bool:
    """Whether it is only a number of threads, so that ours can stand in for them and save a hand-off."""
    if type(pool) is not ThreadPoolExecutor:
        return pool is None
    # Python 3.14 moved the initializer.
    if make_context := getattr(pool, "_create_worker_context", None):
        return make_context().initializer is None
    return vars(pool)["_initializer"] is None


class Server(BaseServer):
    """Runs sync methods on as many threads as its pool has."""

    __module__ = "tensorwire.grpc"

    def start(self) -> None:
        """Serve, and return at once."""
        self._start(None)

    def stop(self, grace: float | None) -> threading.Event:
        """Refuse new calls, and end those under way after `grace` seconds. Only without a grace does this wait."""
        if grace:
            self._stop_in_background(grace)
        else:
            self._stop(grace)
        return self._stopped

    def wait_for_termination(self, timeout: float | None = None) -> bool:
        """Says whether the time ran out first."""
        return not self._stopped.wait(timeout)


def server(
    thread_pool: Executor | None,
    handlers: Iterable[Any] | None = None,
    interceptors: Iterable[Any] | None = None,
    options: OptionPairs | None = None,
    maximum_concurrent_rpcs: int | None = None,
    compression: Compression | None = None,
    xds: bool = False,
) -> Server:
    """A server with no port and no method yet."""
    if xds:
        raise ValueError("tensorwire.grpc does not offer xDS")
    return Server(thread_pool, handlers, interceptors, options, maximum_concurrent_rpcs, compression)
