"""The back ends whose models are files that declare their own tensors."""

import functools
from pathlib import Path
from typing import Any

from ..._server.batching import check_rows
from ..._server.declarations import DEFAULT_SIGNATURE, describe_handler
from ..._server.model import Model
from ..backend import Backend
from ..loaded_model import LoadedModel
from ..loading import load_files
from ..onnx import OnnxBackend
from ..registry import ModelFiles, locate
from ..saved_model import SavedModelBackend
from ..torch import TorchBackend
from ..torch.renamed import RenamedModel
from . import fields
from .backend import TritonBackend
from .completion import completed, narrowed
from .source import TritonSource


class FileBackend(TritonBackend):
    runtime: Backend
    completes_listed_tensors = False
    """Whether auto-complete also runs for a config that lists both inputs and outputs."""

    def find(self, folder: Path) -> Path | None:
        found = self.runtime.find(folder) if folder.exists() else []
        # With several, loading the folder says which they are.
        return found[0] if len(found) == 1 else folder if found else None

    def files(self, source: TritonSource) -> list[Path]:
        return self.locate(source).paths()

    def locate(self, source: TritonSource) -> ModelFiles:
        path = source.path if source.has_filename else source.version_folder
        if not path.exists():
            raise FileNotFoundError(f"{path} does not exist")
        return locate(path, [self.runtime])

    def open(self, source: TritonSource) -> LoadedModel:
        """It may run in a worker process."""
        return load_files(self.locate(source), source.options)

    def load(self, source: TritonSource) -> Model:
        if source.config.get("model_transaction_policy", {}).get("decoupled"):
            raise source.error(f"decoupled is not supported with backend {self.name!r}", "decoupled")
        if any(tensor["allow_ragged_batch"] for tensor in source.config["input"]):
            raise source.error(f"allow_ragged_batch is not supported with backend {self.name!r}", "allow_ragged_batch")
        handler = source.builder.start(functools.partial(_open_as_listed, self, source))
        described = describe_handler(handler)
        own, *others = described.signatures
        options: dict[str, Any] = {"class_labels": {**described.class_labels, **source.labels}}
        if source.builder.processes:
            options["workers"] = None  # Each process is one.
        if own.inputs is None or own.outputs is None:
            return source.model(handler, signatures=described.signatures, **options)
        full = source.completed(completed(source, own, self.completes_listed_tensors))
        signature = narrowed(own, full, source)
        if not source.config["max_batch_size"] and "dynamic_batching" not in source.config:
            # A free first dimension does not show that rows are independent, so calls are neither joined nor split.
            options |= {"max_batch_size": None, "max_batch_delay": 0.0}
        elif full.config["max_batch_size"] and "dynamic_batching" in full.config:
            check_rows(own, full.config["max_batch_size"])
        return full.model(handler, signatures=[signature, *others], **options)


def _open_as_listed(backend: FileBackend, source: TritonSource) -> LoadedModel:
    """The config is about the first signature. If it says anything of that, nothing else is served, as in Triton."""
    model = backend.open(source)
    names = [signature.name for signature in model.signatures]
    name = source.parameters.get("TF_SIGNATURE_DEF")
    if not (name or source.config["input"] or source.config["output"]):
        model.signatures = sorted(model.signatures, key=lambda signature: signature.name != DEFAULT_SIGNATURE)
        return model
    name = name or (names[0] if len(names) == 1 else DEFAULT_SIGNATURE)
    if name not in names:
        raise source.error(f"it needs the signature {name!r}, but the model has {names}", "TF_SIGNATURE_DEF")
    signature = model.signatures[names.index(name)]
    for role, own in zip(fields.ROLES, (signature.inputs, signature.outputs), strict=True):
        known = [spec.name for spec in own or ()]
        for listed in (tensor["name"] for tensor in source.config[role]):
            if own is not None and listed not in known:
                raise source.error(f"it lists the {role} {listed!r}, but the model has {known}", role, listed)
    if signature.outputs and (outputs := {tensor["name"] for tensor in source.config["output"]}):
        signature = signature._replace(outputs=[spec for spec in signature.outputs if spec.name in outputs])
    model.signatures = [signature]
    return model


class OnnxRuntime(FileBackend):
    name, platforms, filename = "onnxruntime", ("onnxruntime_onnx",), "model.onnx"
    runtime, cpu_instances = OnnxBackend(), 2


class TensorFlow(FileBackend):
    name, platforms, filename = "tensorflow", ("tensorflow_savedmodel",), "model.savedmodel"
    runtime, cpu_instances, completes_listed_tensors = SavedModelBackend(), 2, True

    def load(self, source: TritonSource) -> Model:
        if "TF_INIT_OPS_FILE" in source.parameters:
            raise source.error("the parameter TF_INIT_OPS_FILE is not supported", "TF_INIT_OPS_FILE")
        return super().load(source)


class PyTorch(FileBackend):
    name, platforms, filename = "pytorch", ("pytorch_libtorch",), "model.pt"
    runtime = TorchBackend()

    def open(self, source: TritonSource) -> LoadedModel:
        model = super().open(source)
        try:
            return RenamedModel(model, source.specs("input"), source.specs("output"))
        except ValueError as error:
            raise source.error(str(error)) from None
