"""ASGI's types, as loosely as frameworks declare them."""

from collections.abc import Awaitable, Callable
from typing import Any

Message = dict[str, Any]
App = Callable[[Any, Any, Any], Awaitable[None]]
