"""Triton's auto-complete for a model file, and the check of a config's tensors against the file's own."""

import copy

from ..._server.batching import check_rows
from ..._server.declarations import Signature, Spec
from . import fields
from .fields import Fields, shapes_agree, signed
from .source import TritonSource

_TYPE_NAMES = {dtype: name for name, dtype in fields.DTYPES.items()}


def completed(source: TritonSource, own: Signature, even_if_listed: bool) -> Fields:
    """The config, with what it leaves out taken from the file's signature."""
    config = copy.deepcopy(source.config)
    is_due = source.auto_complete and (even_if_listed or not (config["input"] and config["output"]))
    if is_due and _takes_rows(own, source):
        config["max_batch_size"] = config["max_batch_size"] or source.default_batch_size
        if config["max_batch_size"] > 1:
            config.setdefault("dynamic_batching", {})
    has_rows = config["max_batch_size"] > 0
    for role, specs in _by_role(own).items():
        # An input with a default, such as a weight, has no rows.
        names = [name for name, spec in specs.items() if not (role == "input" and spec.optional and has_rows)]
        config[role] = config[role] or [{"name": name} for name in names]
        for tensor in config[role]:
            spec = specs[tensor["name"]]
            if tensor.get("data_type", "TYPE_INVALID") == "TYPE_INVALID":
                tensor["data_type"] = _TYPE_NAMES.get(spec.dtype or "", "TYPE_INVALID")
            if role == "input" and spec.optional:
                tensor["optional"] = True
            if not tensor.get("dims"):
                dims = [-1] if spec.shape is None else signed(spec.shape)[has_rows:]
                # A config cannot have empty dims.
                tensor |= {"dims": dims or [1]} | ({"reshape": {}} if has_rows and not dims else {})
    return config


def _by_role(signature: Signature) -> dict[str, dict[str, Spec]]:
    both = zip(fields.ROLES, (signature.inputs, signature.outputs), strict=True)
    return {role: {spec.name: spec for spec in specs or ()} for role, specs in both}


def _takes_rows(own: Signature, source: TritonSource) -> bool:
    """Whether every tensor's first dimension is free, and the config has not counted it among its dims."""
    needed = [spec for spec in own.inputs or () if not spec.optional]
    if not needed or not all(spec.shape and spec.shape[0] is None for spec in (*needed, *(own.outputs or ()))):
        return False
    for role, specs in _by_role(own).items():
        for listed in source.specs(role):
            rank = len(specs[listed.name].shape or ()) - (not source.config["max_batch_size"])
            if listed.shape is not None and len(listed.shape) != rank:
                return False
    try:
        check_rows(own, source.default_batch_size)
    except ValueError:
        return False
    return True


def narrowed(own: Signature, full: TritonSource, source: TritonSource) -> Signature:
    """The signature to serve. `full` is `source` after auto-complete."""
    served: dict[str, list[Spec]] = {}
    is_strict = True
    for role, specs in _by_role(own).items():
        has_dims = {spec.name for spec in source.specs(role) if spec.shape is not None}
        served[role] = []
        for listed in fields.specs(full.config, role):
            spec = specs[listed.name]
            if listed.name in has_dims or (spec.shape is not None and source.auto_complete):
                spec = _narrowed(role, spec, listed, full)
            served[role].append(spec)
            # Where the user has not given the dims, the file's own shape is taken too.
            if role == "input" and listed.name not in has_dims:
                is_strict &= own.enforces_shapes and spec.reshape is None
    listed_inputs = {spec.name for spec in served["input"]}
    keeps_optional = not source.config["input"]
    rest = [
        spec for spec in own.inputs or () if spec.name not in listed_inputs and (keeps_optional or not spec.optional)
    ]
    is_strict &= own.enforces_shapes or not rest
    return own._replace(inputs=served["input"] + rest, outputs=served["output"], enforces_shapes=is_strict)


def _narrowed(role: str, own: Spec, listed: Spec, source: TritonSource) -> Spec:
    def mismatch(detail: str) -> ValueError:
        return source.error(f"it lists the {role} {own.name!r} {detail}", role, own.name)

    if own.dtype and listed.dtype not in (None, own.dtype):
        raise mismatch(f"as {listed.dtype}, but the model has it as {own.dtype}")
    wanted = fields.as_handler_has_it(listed).shape or []
    if own.shape == [] and not source.config["max_batch_size"] and set(wanted) <= {1, None}:
        # A config cannot say that a tensor is a scalar, and gives it `dims: [1]`.
        return own._replace(shape=[1] * len(listed.shape or ()), reshape=[])
    if own.shape is not None:
        if not shapes_agree(wanted, own.shape):
            raise mismatch(f"with the shape {signed(wanted)}, but the model has {signed(own.shape)}")
        wanted = [theirs if size is None else size for size, theirs in zip(wanted, own.shape, strict=True)]
    if listed.reshape is None:
        return own._replace(shape=wanted)
    return own._replace(shape=listed.shape, reshape=listed.reshape, dim_names=())
