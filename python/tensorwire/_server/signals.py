"""Catches a signal in this process alone, and not in those that a handler forks."""

import contextlib
import os
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

_originals: dict[int, Any] = {}
_forking = threading.local()


@contextlib.contextmanager
def caught(number: int, catcher: Callable[..., object]) -> Iterator[None]:
    """Only the main thread can catch a signal, so on any other this does nothing."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    is_outermost, previous = number not in _originals, signal.signal(number, catcher) or signal.SIG_DFL
    _originals.setdefault(number, previous)
    try:
        yield
    finally:
        if is_outermost:
            _originals.pop(number, None)
        signal.signal(number, previous)


def sigterm_as_interrupt() -> contextlib.AbstractContextManager[None]:
    return caught(signal.SIGTERM, signal.default_int_handler)


if sys.platform != "win32":

    def _block() -> None:
        """The child would lose a signal that came before it had dropped the catchers."""
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, list(_originals))

    def _unblock() -> None:
        signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)

    def _restore() -> None:
        while _originals:
            signal.signal(*_originals.popitem())
        _unblock()

    os.register_at_fork(before=_block, after_in_parent=_unblock, after_in_child=_restore)
