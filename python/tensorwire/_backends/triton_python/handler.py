"""The server's side of a model.py: hands batches to its instances, and answers what they send and ask."""

import functools
import itertools
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from pathlib import Path

from ..._errors import RpcError, StatusCode
from ..._native.rpc import Batch, Health, Queue
from ..._server.failures import encodable, fail
from ..._server.groups import WorkerGroup
from ..._server.model import Model
from ..._server.processes import server_names
from ..._server.processes.link import died, on_thread
from ..._server.processes.listener import Listener
from ..._server.processes.pool import Pool
from ..._server.processes.process import NeverSent, WorkerProcess
from ..._server.workers import Workers
from ..triton.fields import Fields
from ..triton.rows import check_batch_size
from ..triton.source import TritonSource
from .instance import Instance, Request
from .metrics import ModelMetrics
from .utils.config import using_decoupled_model_transaction_policy
from .utils.responses import Content, Reply
from .utils.tensors import Arrays

# What Triton takes from `auto_complete_config`.
_COMPLETED_FIELDS = ("input", "output", "max_batch_size", "dynamic_batching", "model_transaction_policy")


class Instances(WorkerGroup):
    """A process for each instance. After `load`, `config` is the completed one."""

    health: Health

    def __init__(self, source: TritonSource, files: Callable[[], Iterable[Path]]) -> None:
        self._source, self._files, self._arguments = source, files, _initialize_arguments(source)
        self.count, self.health = len(self._arguments), Health()

    def start(self) -> "_Crew":
        source = self._source
        listener = _Listener(source)
        server_id = server_names.send(source.server)
        factory = functools.partial(
            Instance, source.path, source.config, source.auto_complete, server_id, self._arguments
        )
        pool = Pool(factory, self.count, listener, self._files, health=self.health)
        self.config: Fields = pool.start()
        self.is_streaming = listener.is_decoupled = using_decoupled_model_transaction_policy(self.config)
        return _Crew(pool, listener, self.count, self.config["max_batch_size"])


def _initialize_arguments(source: TritonSource) -> list[dict[str, str]]:
    """For each instance. A group on GPUs has its count on each of them."""
    shared = {"model_repository": str(source.folder), "model_version": str(source.version), "model_name": source.name}
    return [
        {
            "model_instance_kind": group["kind"].removeprefix("KIND_"),
            "model_instance_name": f"{group['name']}_{index}",
            "model_instance_device_id": str(device),
            **shared,
        }
        for group in source.config["instance_group"]
        if not group["passive"]
        for index in range(group["count"])
        for device in group["gpus"] or [0]
    ]


class _Crew:
    """A thread for each instance. The last to end closes the pool."""

    def __init__(self, pool: Pool, listener: "_Listener", count: int, max_rows: int) -> None:
        self._pool, self._listener, self._count, self._max_rows = pool, listener, count, max_rows
        self._ended, self._numbers = itertools.count(1), itertools.count()

    def serve(self, queue: Queue, model: Model, workers: Workers) -> None:
        for _ in range(self._count):
            workers.start(model.name, self._work, queue)

    def close(self) -> None:
        self._pool.close()

    def _work(self, queue: Queue) -> None:
        try:
            for batch in queue:
                self._run(batch)
        finally:
            if next(self._ended) == self._count:
                self.close()

    def _run(self, batch: Batch) -> None:
        listener, parts, requests = self._listener, {}, []
        try:
            for part in batch.split():
                if (inputs := part.start()) is not None and self._admits(part, inputs):
                    parts[number := next(self._numbers)] = part
                    (caller,) = part.callers()
                    requests.append((number, inputs, caller.id, caller.parameters, caller.outputs))
            replies = self._execute(parts, requests) if requests else []
        except Exception as error:
            for number, part in parts.items():
                listener.requests.pop(number, None)
                fail(part, listener.subject, error)
            return
        finally:
            batch.end()
        for reply in replies:
            listener.answer(None, *reply)

    def _admits(self, part: Batch, inputs: Arrays) -> bool:
        try:
            check_batch_size(inputs, self._max_rows)
        except RpcError as error:
            part.fail(error.code, error.message)
            return False
        return True

    def _execute(self, parts: dict[int, Batch], requests: list[Request]) -> list[Reply]:
        listener = self._listener
        while True:
            process, call_id = self._pool.take(), listener.open(None)
            for number, part in parts.items():
                listener.requests[number] = part, process
            try:
                replies: list[Reply] = process.call("execute", call_id, requests)
                return replies
            except NeverSent:
                continue
            finally:
                del listener.calls[call_id]
                self._pool.give_back(process)


class _Listener(Listener, ModelMetrics):
    """Its methods that take a process are the messages from the instances."""

    def __init__(self, source: TritonSource) -> None:
        Listener.__init__(self)
        ModelMetrics.__init__(self, source.server)
        self._source, self.subject, self.is_decoupled = source, f"model {source.name!a}", False
        self.requests: dict[int, tuple[Batch, WorkerProcess]] = {}
        """Those that have not had their last reply."""

    def is_model_ready(self, _: WorkerProcess, name: str, version: int) -> bool:
        return self._source.builder.find(name, version) is not None

    def complete_config(self, _: WorkerProcess, config: Fields) -> Fields:
        completed = {field: config[field] for field in _COMPLETED_FIELDS if field in config}
        return self._source.completed(self._source.config | completed).config

    def answer(self, _: WorkerProcess | None, number: int, content: Content, is_last: bool) -> None:
        if not (entry := self.requests.pop(number, None) if is_last else self.requests.get(number)):
            return
        part = entry[0]
        try:
            if isinstance(content, dict):
                (part.finish if not self.is_decoupled else part.send_last if is_last else part.send)(content)
            elif content is None:
                part.end()
            else:
                (part.fail if is_last else part.send_failure)(content[0], encodable(content[1]))
        except Exception as error:
            fail(part, self.subject, error)

    def is_request_cancelled(self, _: WorkerProcess, number: int) -> bool:
        entry = self.requests.get(number)
        return not entry or all(caller.is_cancelled() for caller in entry[0].callers())

    def wait_for_reader(self, _: WorkerProcess, number: int) -> Future[bool] | None:
        entry = self.requests.get(number)
        return entry and on_thread(entry[0].wait_for_reader)

    def dropped(self, _: WorkerProcess, number: int) -> None:
        """Triton would leave the caller waiting for ever."""
        if entry := self.requests.pop(number, None):
            error = RpcError(StatusCode.INTERNAL, f"{self.subject} dropped the request without a final response")
            fail(entry[0], self.subject, error)

    def exited(self, process: WorkerProcess) -> None:
        for number, (part, owner) in self.requests.copy().items():
            if owner is process and self.requests.pop(number, None) is not None:
                fail(part, self.subject, died())
        super().exited(process)
        self.drop_metrics(process)
