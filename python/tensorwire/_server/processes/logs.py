"""The log set-up that `tensorwire serve` and worker processes share."""

import logging


def configure(level: int) -> None:
    """The level holds for every logger, also for one that sets a lower level of its own."""
    handler = logging.StreamHandler()
    handler.setLevel(level)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s", level=level, handlers=[handler])
