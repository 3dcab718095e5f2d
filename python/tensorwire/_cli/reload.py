"""`tensorwire serve --reload`: runs the server in a child process, and starts another when a Python file changes."""

import argparse
import contextlib
import importlib.util
import multiprocessing
import os
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

from .._server.signals import sigterm_as_interrupt
from . import execute, printable

_POLL_MILLISECONDS = 200
_EXIT_SECONDS = 5


def supervise(options: argparse.Namespace) -> None:
    try:
        import watchfiles
    except ImportError:
        raise ImportError("--reload needs watchfiles: pip install 'tensorwire[reload]'") from None
    options.reload = False
    if options.port == 0:
        # The address stays the same from one start to the next.
        with socket.create_server(("127.0.0.1", 0)) as placeholder:
            options.port = placeholder.getsockname()[1]
    # It yields an empty set whenever nothing has changed for a while.
    changes = watchfiles.watch(
        *_folders(options),
        watch_filter=watchfiles.PythonFilter(),
        rust_timeout=_POLL_MILLISECONDS,
        yield_on_timeout=True,
        ignore_permission_denied=True,
    )
    with sigterm_as_interrupt(), contextlib.suppress(KeyboardInterrupt), contextlib.closing(changes):
        next(changes)  # From here on, no edit is missed.
        while True:
            with _serving(options) as child:
                has_ended = False
                while not (changed := sorted(path for _, path in next(changes))):
                    if not has_ended and (has_ended := not child.is_alive()):
                        _say("the server has ended; it starts again when a Python file changes")
                _say(f"{changed[0]} has changed; restarting")
            for path in changed:
                # Python would keep its bytecode after an edit that left the size and the second as they were.
                with contextlib.suppress(OSError):
                    os.unlink(importlib.util.cache_from_source(path))


def _folders(options: argparse.Namespace) -> set[Path]:
    """The working directory, and the folders of the sources."""
    folders = {Path.cwd()}
    for source in map(str, (*options.sources, *options.model_repository)):
        for text in (source, source.partition("=")[2] or source):
            if (file := text.rpartition(":")[0]).endswith(".py"):
                text = os.path.dirname(file)
            if os.path.isdir(text := os.path.expanduser(text)):
                folders.add(Path(text).resolve())
    return {folder for folder in folders if folders.isdisjoint(folder.parents)}


@contextlib.contextmanager
def _serving(options: argparse.Namespace) -> Iterator[multiprocessing.process.BaseProcess]:
    child = multiprocessing.get_context("spawn").Process(target=_serve, args=[options])
    child.start()
    try:
        yield child
    finally:
        try:
            child.terminate()
            child.join(options.grace + _EXIT_SECONDS)
        finally:
            child.kill()
            child.join()


def _serve(options: argparse.Namespace) -> None:
    def end_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=end_with_parent, name="tensorwire parent", daemon=True).start()
    sys.exit(execute(options))


def _say(text: str) -> None:
    print(f"tensorwire: {printable(text)}", file=sys.stderr, flush=True)
