"""The command's log, which is set up alike in its worker processes."""

import logging


def configure(level: int) -> None:
    """The level holds for every logger, also for one that sets a lower level of its own."""
    handler = logging.StreamHandler()
    handler.setLevel(level)
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s", level=level, handlers=[handler])
