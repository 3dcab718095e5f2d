"""What code in a worker process knows of its place. It is cheap to import, since every server asks."""

from contextvars import ContextVar
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .link import Link

link: "Link | None" = None
"""To the parent. None unless this is a worker process."""

call_id: ContextVar[int | None] = ContextVar("call_id", default=None)
"""The parent's number for the call that is being answered."""


def parent() -> "Link":
    if link is None:
        raise RuntimeError("this is not a worker process")
    return link


def refuse_start() -> None:
    if link is not None:
        raise RuntimeError(
            "a worker process cannot start a server. Each worker imports the handler's module again, so put "
            "the code that starts the server under `if __name__ == '__main__':`"
        )
