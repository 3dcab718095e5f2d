"""Which parameter of `forward` each input goes to."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from inspect import Parameter
from typing import Any, NamedTuple

from .typos import check_spelling

_NAMED = (Parameter.POSITIONAL_ONLY, Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)


class Forward(NamedTuple):
    """The parameters of a module's `forward`."""

    names: list[str]
    positional: list[str]
    required: list[str]
    has_args: bool = False
    has_kwargs: bool = False
    is_annotated_as_dict: bool = False

    @classmethod
    def of(cls, module: Any) -> "Forward":
        module = getattr(module, "_orig_mod", module)  # What torch.compile wrapped.
        function = getattr(module, "forward", module)
        if schema := getattr(function, "schema", None):
            arguments = schema.arguments[hasattr(function, "owner") :]
            return cls(
                names=[argument.name for argument in arguments],
                positional=[argument.name for argument in arguments if not argument.kwarg_only],
                required=[argument.name for argument in arguments if not argument.has_default_value()],
                is_annotated_as_dict=bool(arguments) and arguments[0].type.kind() == "DictType",
            )
        try:
            parameters = inspect.signature(function).parameters.values()
        except ValueError:
            return cls([], [], [], has_args=True)
        named = [parameter for parameter in parameters if parameter.kind in _NAMED]
        kinds = {parameter.kind for parameter in parameters}
        annotation = named[0].annotation if named else None
        annotation = annotation if isinstance(annotation, str) else getattr(annotation, "__name__", "")
        return cls(
            names=[parameter.name for parameter in named],
            positional=[parameter.name for parameter in named if parameter.kind != Parameter.KEYWORD_ONLY],
            required=[parameter.name for parameter in named if parameter.default is Parameter.empty],
            has_args=Parameter.VAR_POSITIONAL in kinds,
            has_kwargs=Parameter.VAR_KEYWORD in kinds,
            is_annotated_as_dict=annotation.split("[")[0].split(".")[-1] in ("dict", "Dict", "Mapping"),
        )

    def match(self, inputs: Sequence[str]) -> Mapping[str, str | int] | None:
        """For each input, its parameter or its place in `*args`. None means that `forward` takes them as one dict.

        An input goes to the parameter of its name. The others fill the remaining parameters in order.
        """
        is_lone = len(self.names) == 1 and not (self.has_args or self.has_kwargs)
        if self.is_annotated_as_dict or (is_lone and len(inputs) > 1):
            return None
        targets: dict[str, str | int] = {name: name for name in inputs if name in self.names}
        others = [name for name in inputs if name not in targets]
        # Beside names that match, one that does not is more likely meant for **kwargs than for an unrelated default.
        free = [name for name in (self.required if targets and self.has_kwargs else self.names) if name not in targets]
        for place, name in enumerate(others, -len(free)):
            if place < 0:
                check_spelling("input", name, free[place], tuple(free))
                targets[name] = free[place]
            elif self.has_args:
                targets[name] = place
            elif self.has_kwargs:
                targets[name] = name
            else:
                raise ValueError(f"forward takes {self.names}, which leaves no parameter for the input {name!r}")
        if missing := [name for name in self.required if name not in targets.values()]:
            raise ValueError(f"forward needs {missing[0]!r}, but the inputs are only {list(inputs)}")
        return targets

    def arguments(self, values: Iterable[tuple[str | int, Any]]) -> tuple[list[Any], dict[str, Any]]:
        """As many as can be are positional, as when a program calls the module, since hooks see only those."""
        keywords: dict[Any, Any] = dict(values)
        arguments = []
        for name in self.positional:
            if name not in keywords:
                break
            arguments.append(keywords.pop(name))
        arguments += [keywords.pop(place) for place in sorted(key for key in keywords if isinstance(key, int))]
        return arguments, keywords
