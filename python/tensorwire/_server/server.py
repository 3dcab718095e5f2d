"""The embedded server's public face. Its parts do the work: `Options`, `ModelTable` and `Lifecycle`."""

import contextlib
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

from .._rpc import checks
from .._rpc.tls import Tls, read_pem
from .banner import announce
from .control import Uploads
from .declarations import Declared, describe_handler, redeclared
from .groups import discarding_on_failure
from .handlers import Handler
from .lifecycle import Lifecycle
from .metrics import Metrics
from .model import Model, default_workers
from .options import Options, endpoints, tokens_of
from .origins import origins_of
from .padding import Scalar
from .placement import place
from .processes import current
from .running import Running
from .table import ModelTable

if TYPE_CHECKING:
    from opentelemetry.trace import TracerProvider
    from prometheus_client import CollectorRegistry

    from .._client.results import Outputs
    from .asgi.mounts import Mounts
    from .asgi.types import App
    from .local_calls import LocalCalls, LocalOptions
    from .processes.inner_calls import CallsToParent
    from .servicers.handlers import Handlers

_GRACE_SECONDS = 10.0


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
        cors: str | Iterable[str] | None = None,
        tensor_content: bool = False,
        mmdeploy_loader: Callable[..., Handler] | None = None,
        mmdeploy_compat: bool = False,
        shared_memory: bool = False,
        access_log: Literal["text", "json"] | None = None,
        tracing: "bool | TracerProvider" = False,
        metrics: "CollectorRegistry | None" = None,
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
        tokens, interceptors = tokens_of(token), list(interceptors or ())
        options = Options(
            max_request_bytes=max_request_bytes,
            max_decoded_bytes=max_decoded_bytes,
            max_inflight_bytes=max_inflight_bytes,
            max_queued_calls=max_queued_calls,
            stall_timeout=stall_timeout,
            stuck_timeout=stuck_timeout,
            tokens=tokens,
            cors=origins_of(cors),
            tls=None if tls is None else read_pem(tls),
            access_log=access_log,
            metrics_path=metrics_path,
            tensor_content=bool(tensor_content),
            mmdeploy_compat=bool(mmdeploy_compat),
            shared_memory=bool(shared_memory),
            busy_poll=bool(busy_poll),
            probes_only=bool(interceptors) and not tokens and (tls is None or tls.ca is None),
            servicer_workers=servicer_workers,
        )
        self._lifecycle = Lifecycle(options, endpoints(host, port, http_port))
        if tracing:
            from .tracing import Spans

            self._lifecycle.on_start(Spans(tracing).serve)
        self._models = ModelTable(self._lifecycle)
        self._metrics = Metrics(self._lifecycle)
        if metrics is not None:
            self._metrics.add_registry(metrics)
        if mmdeploy_loader:
            uploads = Uploads(mmdeploy_loader, self._serve_upload)
            options.refuse_unguarded("mmdeploy_loader")
            self._lifecycle.on_start(lambda running: running.serve_uploads(uploads))
        self._handlers = _new_handlers(interceptors) if interceptors else None
        self._lifecycle.on_start(self._serve_servicers)
        self._mounts: Mounts | None = None

    def add_model(
        self,
        name: str,
        handler: Handler,
        *,
        version: int = 1,
        inputs: Declared | None = None,
        outputs: Declared | None = None,
        workers: int | None = None,
        processes: int | None = None,
        max_batch_size: int | None = None,
        max_batch_delay: float = 0.0,
        pad: Mapping[str, Scalar] | None = None,
        batch_by: Iterable[str] | None = None,
        labels: Iterable[str] = (),
        default: bool = False,
        replace: bool = False,
    ) -> None:
        """Serve `handler`, which takes a dict of arrays, and optionally a `Call`, and returns a dict of arrays.

        A handler that yields such dicts is a streaming model. A class is built here, once for each worker.
        `inputs` and `outputs` declare tensors, as in `{"x": ("float32", [None, 3])}`. `workers` is
        how many calls run at once: one by default, or 256 for an async handler. With `processes`,
        the handler runs in that many worker processes instead. `max_batch_size`
        joins waiting calls into batches of at most that many rows, for which the oldest waits up to
        `max_batch_delay` seconds; `pad` gives the value that fills up each input whose length varies.
        `batch_by` names the headers on which the callers in a batch must agree.
        `default` picks the model for the protocols that carry no name. With `replace`, it takes the
        place of the same version in one step.
        """
        if batch_by is not None and max_batch_size is None:
            raise ValueError("batch_by needs max_batch_size")
        if current.link:
            return  # A worker process is importing the module that adds its model.
        self._models.check(name, version, replace)
        handler = place(handler, workers, processes, strict=False)
        with discarding_on_failure(handler):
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
            self._models.add(model, replace)

    def remove_model(self, name: str, *, version: int | None = None) -> None:
        """Stop serving one version, or all. Calls that are under way finish."""
        self._models.remove(name, version)

    def predict(self, inputs: Any, **options: "Unpack[LocalOptions]") -> "Outputs":
        """Call one of this server's models, through its queue and its batching but with no socket and no encoding.

        It takes the options of `Client.predict`, but for `typed`, `output_parameters` and `wait_for_ready`,
        and raises `RpcError` likewise. A call from a handler inherits its deadline, its cancellation and its
        trace. See docs/pipelines.md.
        """
        return self._local.predict(inputs, options)

    async def predict_async(self, inputs: Any, **options: "Unpack[LocalOptions]") -> "Outputs":
        """Like `predict`, on any event loop. Cancelling the task cancels the call."""
        return await self._local.predict_async(inputs, options)

    def stream(self, inputs: Any, **options: "Unpack[LocalOptions]") -> "Generator[Outputs, None, None]":
        """Like `predict`, but yield each reply of a streaming model, or the one reply of another."""
        return self._local.stream(inputs, options)

    def stream_async(self, inputs: Any, **options: "Unpack[LocalOptions]") -> "AsyncGenerator[Outputs, None]":
        """Like `stream`, for `async for`."""
        return self._local.stream_async(inputs, options)

    @cached_property
    def _local(self) -> "LocalCalls | CallsToParent":
        if current.link:
            from .processes import inner_calls, server_names

            return inner_calls.CallsToParent(server_names.names_of(self))
        from .local_calls import LocalCalls  # asyncio is slow to import.

        return LocalCalls(self._lifecycle)

    def _serve_upload(self, model: Model) -> None:
        with self._lifecycle.locked() as running:
            if running:
                running.serve_queue(running.native.add_uploaded(model), model)

    def mount(self, prefix: str, app: "App") -> None:
        """Run an ASGI app, such as FastAPI's, for the paths under `prefix` that no built-in route takes.

        It shares the port, the token and the limits, and the event loop of async handlers.
        """
        from .asgi.mounts import Mounts  # asyncio is slow to import.

        with self._lifecycle.locked():
            self._mounts = self._mounts or Mounts(self._lifecycle)
        self._mounts.add(prefix, app)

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
        with self._lifecycle.locked() as running:
            self._handlers = self._handlers or _new_handlers(())
            yield self._handlers
            if running:
                self._serve_servicers(running)

    def _serve_servicers(self, running: Running) -> None:
        if self._handlers:
            running.serve_servicers(self._handlers, self._lifecycle.options.servicer_workers)

    @property
    def ready(self) -> bool:
        """Set it to False while several models load: probes then fail, although the first are served already."""
        return self._lifecycle.is_ready

    @ready.setter
    def ready(self, ready: bool) -> None:
        self._lifecycle.set_ready(bool(ready))

    @property
    def address(self) -> str:
        """`host:port` or `unix:PATH`, once the server has started."""
        return self._lifecycle.addresses()[0]

    @property
    def http_address(self) -> str:
        """The address of `http_port`, or else `address`."""
        return self._lifecycle.addresses()[-1]

    def start(self) -> None:
        """Listen, and return at once. Raises OSError if a port is taken."""
        self._lifecycle.start()

    def stop(self, grace: float = _GRACE_SECONDS) -> None:
        """Refuse new calls, give those under way `grace` seconds to finish, and then drop them.

        If it is called again meanwhile, the earlier end holds.
        """
        self._lifecycle.stop(checks.seconds("grace", grace))

    def run(self, grace: float = _GRACE_SECONDS) -> None:
        """Print what is served and where, serve until SIGTERM, Ctrl-C or `stop`, and then drain.

        A second signal cuts the grace short.
        """
        self._lifecycle.run(checks.seconds("grace", grace), lambda: announce(self._lifecycle, self._models))

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        if not self._lifecycle.is_inherited():
            self.stop()

    async def __aenter__(self) -> Self:
        """Start, with async servicers on the caller's event loop."""
        import asyncio

        self._lifecycle.start(asyncio.get_running_loop())
        return self

    async def __aexit__(self, *exception: object) -> None:
        import asyncio

        await asyncio.to_thread(self.__exit__)


def _new_handlers(interceptors: Iterable[Any]) -> "Handlers":
    from .servicers.handlers import Handlers  # asyncio is slow to import.

    return Handlers(interceptors)
