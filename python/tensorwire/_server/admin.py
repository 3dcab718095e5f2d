"""What the command and the repository need of a server, beyond its public methods."""

from collections.abc import Callable, Mapping

from .control import Repository
from .model import Model
from .server import Server, endpoints


class Admin:
    def __init__(self, server: Server) -> None:
        self.server = server

    def add(self, model: Model, replace: bool = False) -> None:
        self.server._add(model, replace)

    def remove(self, name: str, version: int) -> None:
        self.server.remove_model(name, version=version)

    def set_labels(self, name: str, labels: Mapping[str, int]) -> None:
        """In place of all labels that the model has."""
        self.server._set_labels(name, labels)

    def set_repository(self, repository: Repository) -> None:
        """Before the start. It answers the control calls."""
        self.server._repository = repository

    def hold_calls(self) -> None:
        """Before the start. Calls wait, and probes fail, until `ready` is set."""
        self.server.ready = False
        self.server._holds_calls = True

    @property
    def model_names(self) -> list[str]:
        return list(dict.fromkeys(name for name, _ in self.server._models))

    @property
    def has_token(self) -> bool:
        return bool(self.server._options.tokens)

    def rebind(self, host: str | None, port: int | None, http_port: int | None) -> None:
        """Change the parts of the address that are given. A running server stops if that moves it."""
        (own_host, own_port), *second = self.server._endpoints
        moved = endpoints(
            own_host if host is None else host,
            own_port if port is None else port,
            second[0][1] if second and http_port is None else http_port,
        )
        if moved != self.server._endpoints:
            self.server.stop(0)
            self.server._endpoints = moved

    def run(self, grace: float, on_listening: Callable[[], None]) -> None:
        """As `Server.run`."""
        self.server._run(grace, on_listening)
