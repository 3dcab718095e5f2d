"""Names that match nothing are bound by their order, which would hide a typo."""

import difflib
import functools


@functools.lru_cache(64)
def check_spelling(role: str, name: str, bound_to: str, unmatched: tuple[str, ...]) -> None:
    """Refuse a name that is unlike the one that its order gives it, and nearly another of the `unmatched` names."""
    closest = difflib.get_close_matches(name, unmatched, n=1, cutoff=0.8)
    if closest and not difflib.get_close_matches(name, [bound_to], cutoff=0.6):
        raise ValueError(f"by its order, the {role} {name!r} would be {bound_to!r}; did you mean {closest[0]!r}?")
