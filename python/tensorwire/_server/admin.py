"""What the command and the repository need of a server, beyond its public methods."""

import logging

from .control import Repository
from .failures import encodable
from .listener import Listener
from .options import endpoints
from .running import Running
from .server import Server


class Admin:
    """It gives them the server's parts, which have interfaces of their own."""

    def __init__(self, server: Server) -> None:
        self.server, self.lifecycle, self.models = server, server._lifecycle, server._models
        self.metrics = server._metrics

    def set_repository(self, repository: Repository) -> None:
        """It answers the control calls."""
        self.lifecycle.on_start(lambda running: running.serve_repository(repository))

    def set_repository_state(
        self, failures: dict[str, dict[int, str]], is_ready_when_empty: bool, holds_readiness: bool
    ) -> None:
        """`failures` says, by name and version, why each failed to load."""
        failures = {
            encodable(name): {version: encodable(reason) for version, reason in reasons.items()}
            for name, reasons in failures.items()
        }
        with self.lifecycle.locked() as running:
            if running:
                running.native.set_repository_state(failures, is_ready_when_empty, holds_readiness)

    def serve_metrics(self, host: str, port: int) -> None:
        """Open a port that serves nothing else."""

        def listen(running: Running) -> None:
            listener = Listener(host, port)
            running.native.listen_for_metrics(listener.socket)
            logging.getLogger("tensorwire").info("metrics are on %s", listener.address)

        self.lifecycle.on_start(listen)

    def hold_calls(self) -> None:
        """Before the start. Calls wait, and probes fail, until `ready` is set."""
        self.lifecycle.set_ready(False)
        self.lifecycle.holds_calls = True

    def rebind(self, host: str | None, port: int | None, http_port: int | None) -> None:
        """Change the parts of the address that are given. A running server stops if that moves it."""
        (own_host, own_port), *second = self.lifecycle.endpoints
        moved = endpoints(
            own_host if host is None else host,
            own_port if port is None else port,
            second[0][1] if second and http_port is None else http_port,
        )
        if moved != self.lifecycle.endpoints:
            self.lifecycle.stop(0)
            self.lifecycle.endpoints = moved
