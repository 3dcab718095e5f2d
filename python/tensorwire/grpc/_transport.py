"""What sync and aio channels share: the native channel, and the start of a call on it."""

import logging
import os
import queue
import re
import threading
import time
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

from .._client.addresses import KEEPALIVE_SECONDS, ChannelOptions, to_targets
from .._native import __version__, rpc
from .._rpc import checks
from .._rpc.metadata import Headers
from .._rpc.tls import Tls, read_pem
from ._credentials import AuthMetadataContext, CallCredentials, ChannelCredentials, checked, composite_call_credentials
from ._handlers import Parser, Serializer
from ._metadata import Pairs, encode_metadata
from ._options import OptionPairs, read_options
from ._status import Compression, StatusCode

if TYPE_CHECKING:
    from .._rpc.wakeup import Wakeup, Watcher

logger = logging.getLogger("tensorwire")

_HONOURED = ("ssl_target_name_override", "default_authority", "primary_user_agent", "secondary_user_agent")
_NO_CREDENTIALS = CallCredentials()


class Ending(NamedTuple):
    """How a call ended. `reply` is a unary one."""

    code: int
    details: str
    headers: Headers = []  # noqa: RUF012
    trailers: Headers = []  # noqa: RUF012
    reply: Any = None


class LocalFailure(Exception):
    """Ends a call on this side."""

    def __init__(self, code: StatusCode, details: str) -> None:
        self.ending = Ending(code.value[0], details)

    def end(self, call: rpc.GrpcCall) -> None:
        call.cancel(self.ending.code, self.ending.details)


class CallOptions(NamedTuple):
    timeout: float | None = None
    metadata: Pairs | None = None
    credentials: CallCredentials | None = None
    wait_for_ready: bool | None = None
    compression: Compression | None = None


class _InProcess:
    """What a forked child cannot share with its parent."""

    def __init__(self, options: ChannelOptions) -> None:
        self.pid, self.channel = os.getpid(), rpc.GrpcChannel(options)

    @cached_property
    def wakeup(self) -> "Wakeup":
        from .._rpc.wakeup import Wakeup  # asyncio is slow to import.

        return Wakeup()

    @cached_property
    def watcher(self) -> "Watcher":
        from .._rpc.wakeup import Watcher

        return Watcher()


class Transport:
    def __init__(
        self, target: str, credentials: ChannelCredentials | None, options: OptionPairs | None, compression: int | None
    ) -> None:
        self.options = read_options(options, compression, _HONOURED)
        given, self.is_closed = self.options.given, False
        name = given.get("ssl_target_name_override") if credentials else None
        tls = replace(checked(credentials, ChannelCredentials)._tls, server_name=name) if credentials else None
        # A target with neither a scheme nor a port is a name, and its port is 443.
        target = f"dns:{target}" if re.fullmatch(r"[^:/]+|\[.*\]", target) else target
        targets = to_targets(target, False, given.get("default_authority", name), tls)
        keepalive = checks.seconds("keepalive_time_ms", given.get("keepalive_time_ms", KEEPALIVE_SECONDS * 1000) / 1000)
        self._settings = ChannelOptions(
            targets, False, read_pem(tls or Tls()), self.options.max_receive_bytes, 0, max(keepalive, 0.1)
        )
        self.credentials = credentials._for_calls if credentials else None
        self.authority = targets[0].authority
        agents = [given.get("primary_user_agent"), f"tensorwire/{__version__}", given.get("secondary_user_agent")]
        self.headers = encode_metadata([("user-agent", " ".join(filter(None, agents)))])
        self._in_process = _InProcess(self._settings)

    def here(self) -> _InProcess:
        if self._in_process.pid != os.getpid():
            self._in_process = _InProcess(self._settings)
        return self._in_process

    def connect(self, timeout: float | None, wait_for_ready: bool) -> rpc.GrpcCall:
        """A call that ends well once a server is up."""
        return self.here().channel.start(None, b"", False, False, ([], timeout, wait_for_ready, 0))

    def close(self) -> None:
        self.is_closed = True
        self._in_process.channel.close()


class Method(NamedTuple):
    transport: Transport
    path: str
    serialize: Serializer
    parse: Parser
    streams_requests: bool
    streams_replies: bool

    def encode(self, request: Any) -> bytes:
        try:
            message = self.serialize(request) if self.serialize else request
            if not isinstance(message, bytes):
                raise TypeError(f"a request must be serialized to bytes, not to {type(message).__name__}")
        except Exception:
            logger.exception("a request to %a cannot be serialized", self.path)
            raise LocalFailure(StatusCode.INTERNAL, "Exception serializing request!") from None
        if len(message) > (limit := self.transport.options.max_send_bytes):
            text = f"the request takes {len(message)} bytes, above grpc.max_send_message_length ({limit})"
            raise LocalFailure(StatusCode.RESOURCE_EXHAUSTED, text)
        return message

    def decode(self, reply: bytes) -> Any:
        try:
            return self.parse(reply) if self.parse else reply
        except Exception:
            logger.exception("a reply of %a cannot be parsed", self.path)
            raise LocalFailure(StatusCode.INTERNAL, "Exception deserializing response!") from None

    def ending(self, code: int, details: str, headers: Headers, trailers: Headers, reply: bytes | None) -> Ending:
        """From what a native call gives at its end."""
        try:
            return Ending(code, details, headers, trailers, None if code or reply is None else self.decode(reply))
        except LocalFailure as failure:
            return failure.ending._replace(headers=headers, trailers=trailers)

    def iteration_failed(self) -> LocalFailure:
        logger.exception("the requests to %a cannot be iterated", self.path)
        return LocalFailure(StatusCode.UNKNOWN, "Exception iterating requests!")

    def call(self, request: Any, options: CallOptions) -> Ending:
        """Make a unary call, and run it on this thread if nothing else must be waited for."""
        try:
            credentials = self._credentials(options)
            if credentials._plugins:
                return self.ending(*self._wait(self.start(request, options)))
            channel, settings = self.transport.here().channel, self._settings(options, credentials)
            return self.ending(*channel.unary(self.path, self.encode(request), settings).wait())
        except LocalFailure as failure:
            return failure.ending

    @staticmethod
    def _wait(call: rpc.GrpcCall) -> Any:
        try:
            return call.finished(None).wait()
        finally:
            call.cancel(StatusCode.CANCELLED.value[0], "the wait was interrupted")

    def start(self, request: Any, options: CallOptions) -> rpc.GrpcCall:
        """Start a call in the background. A stream of requests is then written to it."""
        channel = self.transport.here().channel
        try:
            credentials, message = self._credentials(options), None if self.streams_requests else self.encode(request)
        except LocalFailure as failure:
            failure.end(call := channel.start(None, None, False, True, ([], None, False, 0)))
            return call
        settings = self._settings(options, credentials)
        call = channel.start(self.path, message, self.streams_replies, bool(credentials._plugins), settings)
        if credentials._plugins:
            arguments = (call, credentials, options.timeout)
            threading.Thread(target=self._authorize, args=arguments, name="tensorwire credentials", daemon=True).start()
        return call

    def _credentials(self, options: CallOptions) -> CallCredentials:
        of_channel = self.transport.credentials
        if options.credentials is None:
            return of_channel or _NO_CREDENTIALS
        if of_channel is None:
            raise LocalFailure(StatusCode.UNAUTHENTICATED, "call credentials are sent only over a secure channel")
        return composite_call_credentials(of_channel, options.credentials)

    def _settings(self, options: CallOptions, credentials: CallCredentials) -> object:
        timeout, metadata, _, wait_for_ready, compression = options
        headers = self.transport.headers + credentials._headers
        if metadata:
            headers += encode_metadata(metadata)
        compression = self.transport.options.compression if compression is None else compression
        return headers, timeout, bool(wait_for_ready), compression

    def _authorize(self, call: rpc.GrpcCall, credentials: CallCredentials, timeout: float | None) -> None:
        service, _, name = self.path.rpartition("/")
        context = AuthMetadataContext(f"https://{self.transport.authority.removesuffix(':443')}{service}", name)
        answers: queue.SimpleQueue[tuple[Pairs | None, BaseException | None]] = queue.SimpleQueue()
        headers: Headers = []
        try:
            for plugin in credentials._plugins:
                plugin(context, lambda metadata, error: answers.put((metadata, error)))
                metadata, error = answers.get(timeout=timeout and min(max(timeout, 0), threading.TIMEOUT_MAX))
                if error is not None:
                    raise error
                headers += encode_metadata(metadata)
            call.authorize(headers)
        except queue.Empty:
            pass  # The deadline has ended the call.
        except BaseException as error:
            LocalFailure(StatusCode.UNAVAILABLE, f"Getting metadata from plugin failed with error: {error!a}").end(call)


def deadline_after(timeout: float | None) -> float | None:
    return None if timeout is None else time.monotonic() + timeout


def time_until(deadline: float | None) -> float | None:
    return None if deadline is None else max(deadline - time.monotonic(), 0.0)
