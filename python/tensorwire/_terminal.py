"""Text that is safe to show in a terminal."""

from collections.abc import Sequence


def printable(text: str) -> str:
    """Escape the characters that a terminal would act on."""
    return "".join(character if character.isprintable() else ascii(character)[1:-1] for character in text)


def tensor_type(dtype: str | None, shape: Sequence[int | str | None] | None) -> str:
    """Such as `float32[?, 3]`."""
    dims = "..." if shape is None else ", ".join("?" if dim is None else str(dim) for dim in shape)
    return f"{dtype or 'any'}[{dims}]"
