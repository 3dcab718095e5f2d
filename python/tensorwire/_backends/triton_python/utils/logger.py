"""A model's log."""

import logging
from enum import IntEnum

from . import context


class Logger:
    class LogLevel(IntEnum):
        VERBOSE = logging.DEBUG
        INFO = logging.INFO
        WARNING = logging.WARNING
        ERROR = logging.ERROR

    VERBOSE, INFO, WARNING, ERROR = LogLevel

    @staticmethod
    def log(message: str, level: LogLevel = INFO) -> None:
        # The message may quote a request, which must not be able to forge a line.
        text = str(message)
        logging.getLogger(f"tensorwire.{context.model_name}").log(level, "%s" if text.isprintable() else "%r", text)

    @staticmethod
    def log_verbose(message: str) -> None:
        Logger.log(message, Logger.VERBOSE)

    @staticmethod
    def log_info(message: str) -> None:
        Logger.log(message, Logger.INFO)

    @staticmethod
    def log_warn(message: str) -> None:
        Logger.log(message, Logger.WARNING)

    @staticmethod
    def log_error(message: str) -> None:
        Logger.log(message, Logger.ERROR)
