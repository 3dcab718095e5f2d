"""What kind of function a handler is, and how it is called."""

import inspect
import re
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator, Mapping
from typing import Any

Outputs = Mapping[str, Any]

Handler = Callable[..., Outputs | Awaitable[Outputs] | Iterator[Outputs] | AsyncIterator[Outputs]]


class LastReply(dict[str, Any]):
    """Yielded by an async handler, it ends the stream with a reply that Triton's clients see marked as the last."""


def wants_call(function: Callable[..., object]) -> bool:
    """Whether a function needs a second argument, or has a later one that is named `call` or annotated `Call`."""
    if not callable(function):
        raise TypeError(f"a handler must be callable, not {type(function).__name__}")
    try:
        signature = inspect.signature(_body(function))
    except ValueError:
        return False
    if not (_takes(signature, 1) or _takes(signature, 2) or _call_keyword(signature)):
        raise TypeError(f"a handler takes (inputs) or (inputs, call), not {signature}")
    return not _takes(signature, 1) or any(map(_is_call, list(signature.parameters.values())[1:]))


def with_call(function: Callable[..., Any]) -> Callable[[Any, Any], Any]:
    """A function that `wants_call`, as one of two positional arguments."""
    keyword = _call_keyword(inspect.signature(_body(function)))
    return (lambda inputs, call: function(inputs, **{keyword: call})) if keyword else function


def runner(handler: Callable[..., Any], takes_call: bool) -> Callable[..., Any]:
    """The handler as a worker calls it: with the inputs, and then the call if it takes that."""
    run: Callable[..., Any] = with_call(handler) if takes_call else handler
    if _body(handler) is handler:
        return run

    # Only a call shows whether a torch module was written as a handler, or takes tensors.
    def run_module(*arguments: Any) -> Any:
        try:
            return run(*arguments)
        except Exception as error:
            if re.search(r"\bdict\b", str(error)):
                error.add_note("A handler gets a dict of arrays. For tensors, serve tensorwire.torch_model(module).")
            raise

    return run_module


def _body(function: Any) -> Any:
    """Calling a torch module hands any arguments to its `forward`, so that says what kind of handler it is."""
    module = getattr(sys.modules.get("torch.nn"), "Module", None)
    return function.forward if module and type(function).__call__ is module.__call__ else function


def _is_call(parameter: inspect.Parameter) -> bool:
    # The annotation may be text, a union or `Annotated`, and its names may exist only for a type checker.
    words = set(re.findall(r"\w+", str(parameter.annotation)))
    return parameter.name == "call" or ("Call" in words and "Callable" not in words)


def _call_keyword(signature: inspect.Signature) -> str | None:
    """The name by which the call is passed, if it cannot be the second positional argument."""
    for index, parameter in enumerate(signature.parameters.values()):
        if index and _is_call(parameter):
            is_second = index == 1 and parameter.kind != parameter.KEYWORD_ONLY
            return parameter.name if not is_second and _takes(signature, 1, parameter.name) else None
    return None


def _takes(signature: inspect.Signature, count: int, *keywords: str) -> bool:
    try:
        signature.bind(*[None] * count, **dict.fromkeys(keywords))
    except TypeError:
        return False
    return True


def is_async(function: Callable[..., object]) -> bool:
    return _is(function, inspect.iscoroutinefunction, inspect.isasyncgenfunction)


def is_streaming(function: Callable[..., object]) -> bool:
    return _is(function, inspect.isgeneratorfunction, inspect.isasyncgenfunction)


def _is(function: Callable[..., object], *kinds: Callable[[object], bool]) -> bool:
    return any(kind(_body(function)) or kind(type(function).__call__) for kind in kinds)
