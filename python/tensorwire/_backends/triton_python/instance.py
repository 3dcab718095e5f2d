"""One instance of a model.py, in its worker process."""

import functools
import json
import logging
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from types import CoroutineType
from typing import TYPE_CHECKING, Any

from ..._errors import StatusCode
from ..._server.processes import current
from . import utils
from .importing import import_model, locating_errors, prepare_interpreter
from .utils import context
from .utils.config import Json
from .utils.requests import incoming
from .utils.responses import InferenceResponseSender, Reply
from .utils.tensors import Arrays

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

logger = logging.getLogger("tensorwire")

# Its number, inputs, id, parameters, and the outputs that it wants.
Request = tuple[int, Arrays, str, dict[str, Any], list[str]]


class Instance:
    def __init__(
        self,
        path: Path,
        config: Json,
        auto_complete: bool,
        server_id: int,
        arguments: Sequence[dict[str, str]],
        worker: int,
    ) -> None:
        """`arguments` has those of `initialize` for each worker, but for the config."""
        context.model_name, context.model_dir, context.server_id = config["name"], str(path.parent), server_id
        prepare_interpreter()
        with locating_errors(path.parent.parent):
            self._load(path, config, auto_complete, arguments[worker])

    def _load(self, path: Path, config: Json, auto_complete: bool, arguments: dict[str, str]) -> None:
        model_class = import_model(path)
        if not callable(getattr(model_class, "execute", None)):
            raise ValueError(f"the TritonPythonModel of {path} has no method execute")
        if auto_complete and hasattr(model_class, "auto_complete_config"):
            completed = model_class.auto_complete_config(utils.ModelConfig(json.dumps(config)))
            if not isinstance(completed, utils.ModelConfig):
                raise ValueError(f"the auto_complete_config of {path} must return the config that it is given")
            config = current.parent().ask("complete_config", completed.as_dict()).result()
        self._config, self._name = config, arguments["model_instance_name"]
        self._outputs = frozenset(output["name"] for output in config["output"])
        self._is_decoupled = utils.using_decoupled_model_transaction_policy(config)
        self._model = model_class()
        if hasattr(self._model, "initialize"):
            self._model.initialize({"model_config": json.dumps(config), **arguments})

    def describe(self) -> Json:
        return self._config

    def execute(self, call_id: int, batch: list[Request]) -> list[Reply]:
        """Returns the replies that the model has not sent by itself."""
        current.call_id.set(call_id)
        senders, requests = [], []
        for number, inputs, id, parameters, wanted in batch:
            senders.append(sender := InferenceResponseSender(number, wanted or self._outputs, self._is_decoupled))
            requests.append(incoming(sender, inputs, id, parameters))
        try:
            result = self._model.execute(requests)
            if isinstance(result, CoroutineType):
                import asyncio

                if self._is_decoupled:  # It outlives this batch, and the next does not wait for it.
                    current.call_id.set(None)
                    running = asyncio.run_coroutine_threadsafe(result, self._loop)
                    running.add_done_callback(functools.partial(self._conclude, senders))
                    return []
                result = asyncio.run_coroutine_threadsafe(result, self._loop).result()
            return self._replies(senders, result)
        except BaseException as error:
            return self._failures(senders, error)

    def close(self) -> None:
        if hasattr(self._model, "finalize"):
            self._model.finalize()

    @functools.cached_property
    def _loop(self) -> "AbstractEventLoop":
        """It runs between calls too, for the tasks that a model leaves behind."""
        from ..._server.event_loop import endless_loop

        return endless_loop()

    def _conclude(self, senders: list[InferenceResponseSender], running: Future[Any]) -> None:
        try:
            self._replies(senders, running.result())
        except BaseException as error:
            for reply in self._failures(senders, error):
                current.parent().tell("answer", *reply)

    def _replies(self, senders: list[InferenceResponseSender], result: object) -> list[Reply]:
        if result is None:
            return []
        if self._is_decoupled:
            raise TypeError("the execute of a decoupled model must return None")
        if not isinstance(result, list):
            raise TypeError(f"execute must return a list, not {type(result).__name__}")
        if len(result) != len(senders):
            raise ValueError(f"execute returned {len(result)} responses for {len(senders)} requests")
        pairs = zip(senders, result, strict=True)
        return [sender._reply(response, True) for sender, response in pairs if response is not None]

    def _failures(self, senders: list[InferenceResponseSender], error: BaseException) -> list[Reply]:
        """The callers get Triton's words, but not its traceback."""
        logger.error("the execute of model instance %a failed", self._name, exc_info=error)
        text = f"Failed to process the request(s) for model '{self._name}', message: {type(error).__name__}: {error}"
        for sender in senders:
            sender._is_closed = True
        return [(sender._number, (int(StatusCode.INTERNAL), text), True) for sender in senders]
