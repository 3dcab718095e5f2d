"""Where a handler runs: on the server's threads, as an instance on each of its own, or in worker processes."""

from .._rpc import checks
from .classes import class_of
from .declarations import Described, Recipe
from .groups import WorkerGroup
from .handlers import Handler, wants_call
from .threads import Instances


def place(handler: Handler | Recipe, workers: int | None, processes: int | None, *, strict: bool) -> Handler:
    """The handler itself, or its group of workers once they are ready. `strict` is `describe_handler`'s."""
    group: WorkerGroup
    if processes is not None:
        from .processes.proxy import Processes  # Most servers need none of this.

        if workers is not None:
            raise ValueError("each of the processes is one worker, so workers cannot be given too")
        count = checks.positive("processes", processes)
        if isinstance(handler, Described) and handler.recipe:
            handler = handler.recipe(count)
        elif not isinstance(handler, Recipe) and not class_of(handler):
            wants_call(handler)
        group = Processes(handler, count, strict=strict)
    else:
        handler = handler.load() if isinstance(handler, Recipe) else handler
        if not class_of(handler):
            return handler
        group = Instances(handler, 1 if workers is None else checks.positive("workers", workers), strict=strict)
    group.load()
    return group
