from os import PathLike

__all__ = ["skim"]

def skim(path: str | PathLike[str]) -> bytes: ...
