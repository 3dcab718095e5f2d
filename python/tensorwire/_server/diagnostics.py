"""Passes the core's log messages to the `tensorwire` logger, since network threads never take the GIL."""

import logging
import threading

from .._native import rpc

_INTERVAL_SECONDS = 0.25
_LAST_MESSAGES_SECONDS = 1.0


class LogForwarder:
    """A thread that runs while a server does."""

    def __init__(self) -> None:
        self._stopped = threading.Event()
        self._thread = threading.Thread(target=self._forward, name="tensorwire-diagnostics", daemon=True)
        self._thread.start()

    def stop(self) -> None:
        """Forward what is left. A log handler that hangs does not keep the server from stopping."""
        self._stopped.set()
        if self._thread is not threading.current_thread():
            self._thread.join(_LAST_MESSAGES_SECONDS)

    def _forward(self) -> None:
        logger, is_stopped = logging.getLogger("tensorwire"), False
        while not is_stopped:
            is_stopped = self._stopped.wait(_INTERVAL_SECONDS)
            for level, text in rpc.take_log():
                logger.log(level, "%s", text)
