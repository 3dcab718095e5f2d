"""The apps of a server, by prefix."""

import inspect
from urllib.parse import unquote

from ..lifecycle import Lifecycle
from ..running import Running
from .running_apps import RunningApps
from .types import App


class Mounts:
    def __init__(self, lifecycle: Lifecycle) -> None:
        self._lifecycle = lifecycle
        self._apps: dict[str, App] = {}
        lifecycle.on_start(self._prepare)

    def _prepare(self, running: Running) -> None:
        running.apps = RunningApps(running.native, running.workers, dict(self._apps))

    def add(self, prefix: str, app: App) -> None:
        prefix = _checked_prefix(prefix)
        _check_app(app)
        self._lifecycle.options.refuse_unguarded("a mounted app")
        with self._lifecycle.locked() as running:
            if prefix in self._apps:
                raise ValueError(f"an app is mounted at {prefix or '/'!r} already")
            self._apps[prefix] = app
        try:
            # Not under the lock, since its lifespan may add models.
            if running and running.apps:
                running.apps.serve(prefix, app)
        except BaseException:
            del self._apps[prefix]
            raise


def _checked_prefix(prefix: str) -> str:
    """As ASGI's `root_path`: decoded, and without a slash at its end."""
    if not isinstance(prefix, str):
        raise TypeError(f"mount takes a prefix such as '/api' and then the app, not a {type(prefix).__name__} first")
    path = unquote(prefix)
    if path[:1] not in ("", "/") or set(path) & set('?#{}*"\\') or not path.isprintable():
        raise ValueError(f"a prefix is a plain path that starts with a slash, such as '/api', not {prefix!r}")
    return path.rstrip("/")


def _check_app(app: App) -> None:
    try:
        inspect.signature(app, follow_wrapped=False).bind("scope", "receive", "send")
    except TypeError:
        raise TypeError(
            f"{app!r} is no ASGI app, which takes scope, receive and send; a WSGI app needs an adapter such as a2wsgi"
        ) from None
    except ValueError:  # A native callable may have no signature.
        pass
