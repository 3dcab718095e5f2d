"""Class handlers: how an instance is built and closed."""

import functools
import inspect
import logging
from collections.abc import Mapping
from typing import Any

logger = logging.getLogger("tensorwire")


def class_of(handler: object) -> type | None:
    """The class that `handler` is, or is a partial of. One like `dict`, which makes outputs, counts as a function."""
    while isinstance(handler, functools.partial):
        handler = handler.func
    if not isinstance(handler, type):
        return None
    if any("__call__" in vars(base) for base in handler.__mro__):
        return handler
    if issubclass(handler, Mapping):
        return None
    raise TypeError(f"the class {handler.__name__} needs a method __call__(self, inputs) to be a handler")


def is_async_class(handler: object) -> bool:
    method = inspect.getattr_static(class_of(handler), "__call__")
    return inspect.iscoroutinefunction(method) or inspect.isasyncgenfunction(method)


def build(constructor: Any, worker: int) -> Any:
    """It is given `worker` if it has a parameter of that name, which no partial has filled."""
    signature = inspect.signature(constructor)
    parameter = signature.parameters.get("worker")
    arguments, keywords = [], {}
    if parameter and parameter.kind == parameter.POSITIONAL_ONLY:
        arguments.append(worker)
    elif parameter and not (isinstance(constructor, functools.partial) and "worker" in constructor.keywords):
        keywords["worker"] = worker
    try:
        signature.bind(*arguments, **keywords)
    except TypeError as error:
        raise TypeError(
            f"cannot build the handler's class: {error}. It is given only `worker`; "
            "bind its other arguments with functools.partial"
        ) from None
    return constructor(*arguments, **keywords)


def close(instance: object) -> None:
    """For an instance that has no event loop. A failure is logged, since nobody waits for the result."""
    try:
        if inspect.iscoroutine(closing := _call_close(instance)):
            import asyncio

            asyncio.run(closing)
    except Exception:
        logger.exception("%a failed to close", type(instance).__name__)


async def close_async(instance: object) -> None:
    try:
        if inspect.isawaitable(closing := _call_close(instance)):
            await closing
    except Exception:
        logger.exception("%a failed to close", type(instance).__name__)


def _call_close(instance: object) -> object:
    method = getattr(instance, "close", None)
    return method() if callable(method) else None
