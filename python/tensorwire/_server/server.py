"""The embedded server."""

import atexit
import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

from .._native import rpc
from .._rpc import checks
from .._rpc.tls import PemParts, Tls, read_pem
from .control import Repository, Uploads
from .declarations import Declared, describe_handler, redeclared
from .handlers import Handler, wants_call
from .listener import Listener
from .model import Model, default_workers
from .padding import Scalar
from .running import Running
from .signals import sigterm_as_interrupt
from .workers import Workers

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

    from .servicers.handlers import Handlers

_GRACE_SECONDS = 10.0
_EXIT_GRACE_SECONDS = 1.0
_CLOSING_SECONDS = 1.0


class _Options(NamedTuple):
    max_request_bytes: int
    max_decoded_bytes: int
    max_inflight_bytes: int
    max_queued_calls: int
    stall_timeout: float
    stuck_timeout: float | None
    tokens: list[str]
    tls: PemParts | None
    access_log: str | None
    metrics_path: str | None
    tensor_content: bool
    mmdeploy_compat: bool
    shared_memory: bool
    probes_only: bool
    """Interceptors see only servicers, so nothing else may answer unless something else guards it."""
    busy_poll: bool


class Server:
    """Serves Python functions over TensorFlow Serving's, ONNX Runtime Server's, mmdeploy's and KServe's protocols.

    gRPC and HTTP share `port`, and `http_port` opens a second port that serves the same. Port 0
    picks a free one, and `host="unix:PATH"` listens on a Unix socket. docs/server.md has every option.
    It also takes grpcio's servicers and `interceptors`, as docs/servicers.md tells.
    """

    __module__ = "tensorwire"

    def __init__(
        self,
        host: str = "127.0.0.1",
        port: int = 8500,
        *,
        http_port: int | None = None,
        tls: Tls | None = None,
        token: str | Iterable[str] | None = None,
        tensor_content: bool = False,
        mmdeploy_loader: Callable[..., Handler] | None = None,
        mmdeploy_compat: bool = False,
        shared_memory: bool = False,
        access_log: Literal["text", "json"] | None = None,
        metrics_path: str | None = None,
        max_request_bytes: int = 512 << 20,
        max_decoded_bytes: int = 1 << 30,
        max_inflight_bytes: int = 2 << 30,
        max_queued_calls: int = 4096,
        stall_timeout: float = 30.0,
        stuck_timeout: float | None = 300.0,
        busy_poll: bool = True,
        interceptors: Iterable[Any] | None = None,
        servicer_workers: int = 64,
    ) -> None:
        tokens = [] if token is None else [token] if isinstance(token, str) else list(token)
        if token is not None and not tokens:
            raise ValueError("token lists no token; pass None to serve without one")
        if stall_timeout == 0:
            raise ValueError("stall_timeout must be above zero; math.inf turns it off")
        if access_log not in (None, "text", "json"):
            raise ValueError(f"access_log must be 'text', 'json' or None, not {access_log!r}")
        if metrics_path is not None and not metrics_path.startswith("/"):
            raise ValueError(f"metrics_path must start with a slash, unlike {metrics_path!r}")
        interceptors = list(interceptors or ())
        self._options = _Options(
            max_request_bytes=checks.positive("max_request_bytes", max_request_bytes),
            max_decoded_bytes=checks.positive("max_decoded_bytes", max_decoded_bytes),
            max_inflight_bytes=checks.positive("max_inflight_bytes", max_inflight_bytes),
            max_queued_calls=checks.positive("max_queued_calls", max_queued_calls),
            stall_timeout=checks.seconds("stall_timeout", stall_timeout),
            stuck_timeout=None if stuck_timeout is None else checks.seconds("stuck_timeout", stuck_timeout),
            tokens=[checks.token(token) for token in tokens],
            tls=None if tls is None else read_pem(tls),
            access_log=access_log,
            metrics_path=metrics_path,
            tensor_content=bool(tensor_content),
            mmdeploy_compat=bool(mmdeploy_compat),
            shared_memory=bool(shared_memory),
            busy_poll=bool(busy_poll),
            probes_only=bool(interceptors) and not tokens and (tls is None or tls.ca is None),
        )
        self._endpoints = endpoints(host, port, http_port)
        self._loader = mmdeploy_loader
        if mmdeploy_loader:
            wants_call(mmdeploy_loader)
            self._refuse_unguarded("mmdeploy_loader")
        self._handlers = _new_handlers(interceptors) if interceptors else None
        self._servicer_workers = checks.positive("servicer_workers", servicer_workers)
        self._repository: Repository | None = None
        self._labels: dict[str, dict[str, int]] = {}
        self._ready = True
        self._holds_calls = False
        self._models: dict[tuple[str, int], Model] = {}
        self._running: Running | None = None
        self._stopping: Running | None = None
        """Has closed, and waits for its handlers."""
        self._lock = threading.RLock()

    def add_model(
        self,
        name: str,
        handler: Handler,
        *,
        version: int = 1,
        inputs: Declared | None = None,
        outputs: Declared | None = None,
        workers: int | None = None,
        max_batch_size: int | None = None,
        max_batch_delay: float = 0.0,
        pad: Mapping[str, Scalar] | None = None,
        batch_by: Iterable[str] | None = None,
        labels: Iterable[str] = (),
        default: bool = False,
        replace: bool = False,
    ) -> None:
        """Serve `handler`, which takes a dict of arrays, and optionally a `Call`, and returns a dict of arrays.

        A handler that yields such dicts is a streaming model.
        `inputs` and `outputs` declare tensors, as in `{"x": ("float32", [None, 3])}`. `workers` is
        how many calls run at once: one by default, or 256 for an async handler. `max_batch_size`
        joins waiting calls into batches of at most that many rows, for which the oldest waits up to
        `max_batch_delay` seconds; `pad` gives the value that fills up each input whose length varies.
        `batch_by` names the headers on which the callers in a batch must agree.
        `default` picks the model for the protocols that carry no name. With `replace`, it takes the
        place of the same version in one step.
        """
        if batch_by is not None and max_batch_size is None:
            raise ValueError("batch_by needs max_batch_size")
        described = describe_handler(handler, strict=False)
        model = Model(
            name=name,
            handler=handler,
            version=version,
            labels=[labels] if isinstance(labels, str) else list(labels),
            is_default=bool(default),
            platform=described.platform,
            signatures=redeclared(described.signatures, inputs, outputs),
            workers=default_workers(described, max_batch_size) if workers is None else workers,
            pad=pad or {},
            batch_by=described.batch_by if batch_by is None else batch_by,
            health=described.health,
            class_labels=described.class_labels,
            max_batch_size=max_batch_size,
            max_batch_delay=max_batch_delay,
        )
        self._add(model, replace)

    def _refuse_unguarded(self, what: str) -> None:
        if self._options.probes_only:
            raise ValueError(
                f"interceptors see only the calls to servicers, so {what} would answer past them. Guard the whole "
                "server with token= or with client certificates (tls= with ca), or serve models from a second Server"
            )

    def _add(self, model: Model, replace: bool = False) -> None:
        self._refuse_unguarded(model.subject)
        with self._locked():
            if (model.name, model.version) in self._models and not replace:
                raise ValueError(f"model {model.name!r} has a version {model.version} already; pass replace=True")
            if self._running:
                self._running.serve(model)
            self._models[model.name, model.version] = model
            self._labels.setdefault(model.name, {}).update(dict.fromkeys(model.labels, model.version))

    def _set_labels(self, name: str, labels: Mapping[str, int]) -> None:
        with self._locked():
            self._labels[name] = dict(labels)
            if self._running:
                self._running.native.set_labels(name, self._labels[name])

    def _serve_upload(self, model: Model) -> None:
        with self._lock:
            if self._running:
                self._running.workers.serve(self._running.native.add_uploaded(model), model)

    def remove_model(self, name: str, *, version: int | None = None) -> None:
        """Stop serving one version, or all. Calls that are under way finish."""
        with self._locked():
            keys = [key for key in self._models if key[0] == name and version in (None, key[1])]
            if not keys:
                raise KeyError(f"the server has no model {name!r}" + ("" if version is None else f" version {version}"))
            for key in keys:
                del self._models[key]
                if self._running:
                    self._running.native.remove_model(*key)
            labels = {label: kept for label, kept in self._labels.pop(name, {}).items() if version not in (None, kept)}
            if labels:
                self._labels[name] = labels

    def add_generic_rpc_handlers(self, generic_rpc_handlers: Iterable[Any]) -> None:
        """As grpcio's, for `add_XServicer_to_server`. A servicer's method wins over a built-in one."""
        with self._changing_handlers() as handlers:
            for generic in generic_rpc_handlers:
                handlers.add_generic(generic)

    def add_registered_method_handlers(self, service_name: str, method_handlers: Mapping[str, Any]) -> None:
        """As grpcio's, for `add_XServicer_to_server`."""
        with self._changing_handlers() as handlers:
            handlers.add_registered(service_name, method_handlers)

    @contextlib.contextmanager
    def _changing_handlers(self) -> Iterator["Handlers"]:
        with self._locked():
            self._handlers = self._handlers or _new_handlers(())
            yield self._handlers
            if self._running:
                self._running.serve_servicers(self._handlers, self._servicer_workers)

    @property
    def ready(self) -> bool:
        """Set it to False while several models load: probes then fail, although the first are served already."""
        return self._ready

    @ready.setter
    def ready(self, ready: bool) -> None:
        with self._locked():
            self._ready = bool(ready)
            if self._running:
                self._running.native.set_loading(not ready)

    @property
    def address(self) -> str:
        """`host:port` or `unix:PATH`, once the server has started."""
        return self._listeners()[0].address

    @property
    def http_address(self) -> str:
        """The address of `http_port`, or else `address`."""
        return self._listeners()[-1].address

    def _listeners(self) -> list[Listener]:
        if not self._running:
            raise RuntimeError("the server has no address, because it is not running")
        return self._running.listeners

    def start(self) -> None:
        """Listen, and return at once. Raises OSError if a port is taken."""
        self._start(None)

    def _start(self, loop: "AbstractEventLoop | None") -> None:
        with self._locked():
            if self._running:
                raise RuntimeError("the server is running already")
            running = self._running = Running(rpc.Server(self._options), Workers(loop))
            atexit.register(self._stop_at_exit)
            try:
                for model in self._models.values():
                    running.serve(model)
                uploads = Uploads(self._loader, self._serve_upload) if self._loader else None
                running.serve_control_calls(self._repository, uploads)
                for name, labels in self._labels.items():
                    running.native.set_labels(name, labels)
                if self._handlers:
                    running.serve_servicers(self._handlers, self._servicer_workers)
                running.native.set_loading(not self._ready)
                if self._holds_calls and not self._ready:
                    running.native.hold_calls()
                self._listen(running)
            except BaseException:
                self.stop(0)
                raise

    def _listen(self, running: Running) -> None:
        for host, port in self._endpoints:
            running.listeners.append(Listener(host, port))
        for listener in running.listeners:
            running.native.listen(listener.socket)

    def stop(self, grace: float = _GRACE_SECONDS) -> None:
        """Refuse new calls, give those under way `grace` seconds to finish, and then drop them.

        If it is called again meanwhile, the earlier end holds.
        """
        grace = checks.seconds("grace", grace)
        with self._locked():
            if not (running := self._running or self._stopping):
                return
            running.deadline = min(running.deadline, time.monotonic() + grace)
        if not running.stopping.acquire(blocking=False):
            running.stopped.wait(grace + _CLOSING_SECONDS)
            return
        try:
            running.drain()
        finally:
            with self._lock:
                self._running, self._stopping = None, running
                atexit.unregister(self._stop_at_exit)
                running.close()
            if sys.exception():
                running.deadline = 0
            running.workers.join(lambda: running.deadline)
            self._stopping = None
            running.stopped.set()

    def run(self, grace: float = _GRACE_SECONDS) -> None:
        """Serve until SIGTERM, Ctrl-C or `stop`, and then drain. A second signal cuts the grace short."""
        self._run(checks.seconds("grace", grace), lambda: None)

    def _run(self, grace: float, on_listening: Callable[[], None]) -> None:
        with sigterm_as_interrupt(), contextlib.suppress(KeyboardInterrupt):
            try:
                with self._locked():
                    if not self._running:
                        self.start()
                    running = self._running
                on_listening()
                if running:
                    running.wait_until_stopped()
            finally:
                self.stop(grace)

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._is_inherited():
            self.stop()

    async def __aenter__(self) -> Self:
        """Start, with async servicers on the caller's event loop."""
        import asyncio

        self._start(asyncio.get_running_loop())
        return self

    async def __aexit__(self, *exception: object) -> None:
        import asyncio

        await asyncio.to_thread(self.__exit__)

    def _stop_at_exit(self) -> None:
        if not self._is_inherited():
            self.stop(_EXIT_GRACE_SECONDS)

    def _is_inherited(self) -> bool:
        running = self._running
        return running is not None and running.pid != os.getpid()

    def _locked(self) -> threading.RLock:
        if self._is_inherited():
            raise RuntimeError("this server was inherited through fork; make a new one")
        return self._lock


def endpoints(host: str, port: int, http_port: int | None) -> list[tuple[str, int]]:
    found = [(host, port)]
    if http_port is not None and (http_port != port or not port or host.startswith("unix:")):
        found.append(("127.0.0.1" if host.startswith("unix:") else host, http_port))
    if outside := [port for _, port in found if not 0 <= port <= 65535]:
        raise ValueError(f"a port is a number from 0 to 65535, not {outside[0]}")
    return found


def _new_handlers(interceptors: Iterable[Any]) -> "Handlers":
    from .servicers.handlers import Handlers  # asyncio is slow to import.

    return Handlers(interceptors)
