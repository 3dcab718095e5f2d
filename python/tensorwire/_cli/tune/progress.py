"""A progress bar for a job of known length. It shows only in a terminal."""

import shutil
import sys
import threading
import time
from typing import Self

_CLEAR_LINE = "\r\x1b[K"
_WIDTH = 20


class Progress:
    def __init__(self, seconds: float) -> None:
        self._seconds, self._label = seconds, ""
        self._is_shown, self._lock, self._ended = sys.stderr.isatty(), threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._redraw, name="tensorwire progress", daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._ended.set()
        self._thread.join()
        self._draw("")

    def set_label(self, label: str) -> None:
        self._label = label

    def print(self, line: str) -> None:
        """To standard output, above the bar."""
        with self._lock:
            self._draw("")
            print(line, flush=True)

    def _redraw(self) -> None:
        started = time.monotonic()
        while self._is_shown and not self._ended.wait(0.25):
            elapsed = time.monotonic() - started
            bar = "#" * min(_WIDTH - 1, int(_WIDTH * elapsed / self._seconds))
            with self._lock:
                self._draw(f"[{bar:.<{_WIDTH}}] {elapsed:.0f} s  {self._label}")

    def _draw(self, text: str) -> None:
        if self._is_shown:
            print(_CLEAR_LINE + text[: shutil.get_terminal_size().columns - 1], end="", file=sys.stderr, flush=True)
