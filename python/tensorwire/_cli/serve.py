"""`tensorwire serve`."""

import argparse
import contextlib
import logging
import threading
from typing import Any

from .._repository.importing import import_target
from .._rpc import checks
from .._server.admin import Admin
from .._server.banner import announce
from .._server.processes import logs
from .._server.server import Server
from .._server.signals import sigterm_as_interrupt
from . import printable, security, serve_sources, upstream_flags
from .span_export import export_spans
from .upstream_syntax import respell as respell

logger = logging.getLogger("tensorwire")

_LIMITS = {
    "max_request_bytes": "of one request, as it is sent (default: 512 MiB)",
    "max_decoded_bytes": "of one request's tensors (default: 1 GiB)",
    "max_inflight_bytes": "of all calls together (default: 2 GiB)",
    "max_queued_calls": "that wait for a worker (default: 4096)",
}
_SERVER_OPTIONS = (
    *_LIMITS,
    *("stall_timeout", "stuck_timeout", "tensor_content", "shared_memory", "mmdeploy_compat", "access_log", "cors"),
    "tracing",
)
# A user's own Server takes only these flags, since its constructor has settled the rest.
_FOR_ANY_SERVER = ("sources", "host", "port", "http_port", "has_one_port", "rest_api_port", "grace", "log_level", "run")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    serve_sources.add_arguments(parser)

    add = parser.add_argument_group("the server").add_argument
    add("--host", "--address", help="0.0.0.0 for every interface, or unix:PATH (default: 127.0.0.1)")
    port = "for gRPC and HTTP; 0 picks a free one (default: 8500)"
    add("--port", "--grpc_port", "--grpc-port", type=int, action=upstream_flags.Port, help=port)
    add("--http-port", "--http_port", type=int, metavar="PORT", help="a second port, which serves the same")
    add("--tensor-content", action="store_true", help="answer TensorFlow Serving's clients with raw bytes")
    add("--shared-memory", action="store_true", help="let Triton's clients on this machine use system shared memory")
    add("--mmdeploy-compat", action="store_true", help="for mmdeploy's client: Init succeeds, and outputs are float32")
    cors = "let pages from this origin call, such as http://localhost:3000, or * for all; may be repeated"
    add("--cors-origin", dest="cors", action="append", metavar="ORIGIN", help=cors)
    add("--grace", type=float, default=10, metavar="SECONDS", help="for calls to finish after SIGTERM (default: 10)")
    add("--reload", action="store_true", help="restart when a Python file changes; for development")
    stuck = "a model is not ready while all its workers have been in one call for longer (default: 300)"
    add("--stuck-timeout", type=float, metavar="SECONDS", help=stuck)
    levels = upstream_flags.LOG_LEVELS
    add("--log-level", "--log_level", type=str.lower, default="info", choices=levels, help="the handler's loggers too")
    add("--access-log", nargs="?", const="text", choices=["text", "json"], help="log each call (default form: text)")
    add("--tracing", action="store_true", help="send OpenTelemetry spans to $OTEL_EXPORTER_OTLP_ENDPOINT, over HTTP")

    add = parser.add_argument_group("limits").add_argument
    for limit, help in _LIMITS.items():
        add(f"--{limit.replace('_', '-')}", type=int, metavar="N", help=f"the most {limit.split('_')[-1]} {help}")
    add("--stall-timeout", type=float, metavar="SECONDS", help="for a client that stops mid-call (default: 30)")

    security.add_arguments(parser, ca_help="admit only clients whose certificate this signed")
    upstream_flags.add_arguments(parser)


def run(options: argparse.Namespace) -> None:
    if options.reload:
        from .reload import supervise

        return supervise(options)
    given = argparse.Namespace(**vars(options))
    logs.configure(upstream_flags.log_level(options))
    upstream_flags.translate(options)
    grace = checks.seconds("--grace", options.grace)
    admin = Admin(server := _server(options))
    upstream_flags.configure(admin, options)
    catalog = serve_sources.catalog(admin, options)
    admin.set_repository(catalog)
    admin.hold_calls()
    intervals, stop_following = serve_sources.poll_intervals(options), threading.Event()
    with sigterm_as_interrupt(), contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as cleanup:
        cleanup.callback(server.stop, grace)
        cleanup.callback(stop_following.set)
        app = serve_sources.possible_app(options)
        try:
            server.start()
            logger.debug("listening on %s, and not ready until the models are loaded", printable(_addresses(server)))
        except OSError:
            # A user's own Server may have another address. If not, this fails again once that is known.
            if not app:
                raise
        if app and isinstance(own := import_target(app), Server):
            server.stop(0)
            admin = _adopt(own, given, options)
        else:
            catalog.load_first()
            if options.tracing:
                export_spans()
            server.ready = True
            catalog.follow(*intervals, stop_following)
        admin.lifecycle.run(grace, lambda: announce(admin.lifecycle, admin.models))


def _server(options: argparse.Namespace) -> Server:
    settings: dict[str, Any] = {
        name: value for name in _SERVER_OPTIONS if (value := getattr(options, name)) is not None
    }
    tls = security.tls(options)
    if options.ssl_config_file or options.monitoring_config_file:
        from .._repository.config import tfserving

        if options.ssl_config_file and tls:
            raise ValueError("--ssl_config_file takes the place of --tls-cert, --tls-key and --tls-ca")
        if options.ssl_config_file:
            tls = tfserving.read_tls(options.ssl_config_file)
        if options.monitoring_config_file:
            settings["metrics_path"] = tfserving.read_metrics_path(options.monitoring_config_file)
    token = security.tokens(options) or None
    return Server(options.host, options.port, http_port=options.http_port, tls=tls, token=token, **settings)


def _adopt(server: Server, given: argparse.Namespace, options: argparse.Namespace) -> Admin:
    """Give a user's own Server the address that the flags name. Any other flag would be lost on it."""
    add_arguments(parser := argparse.ArgumentParser())
    for name, value in vars(given).items():
        if name not in _FOR_ANY_SERVER and value != parser.get_default(name):
            flag = next(action.option_strings[0] for action in parser._actions if action.dest == name)
            raise ValueError(f"{flag} does not apply to {given.sources[0]}, which is a Server; set it up in Python")
    admin = Admin(server)
    if security.tokens(options) and not admin.lifecycle.options.tokens:
        raise ValueError(f"${security.TOKEN_VARIABLE} is set, but {given.sources[0]} has no token; pass it as token=")
    admin.rebind(given.host, given.port, options.http_port)
    return admin


def _addresses(server: Server) -> str:
    return " and ".join(dict.fromkeys([server.address, server.http_address]))
