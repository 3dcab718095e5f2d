from collections.abc import Callable, Sequence

__all__ = ["CompileError", "compile"]

class CompileError(ValueError):
    file: str | None
    place: tuple[int, int] | None

def compile(names: Sequence[str], find: Callable[[str], str | bytes | None]) -> bytes: ...
