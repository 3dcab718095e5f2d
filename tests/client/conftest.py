import asyncio
import inspect

import pytest
import tensorwire as tw


class Awaiting:
    """An `AsyncClient` with the interface of a `Client`, so that one test covers both."""

    def __init__(self, client, runner):
        self.client, self.runner = client, runner

    def __getattr__(self, name):
        def call(*arguments, **options):
            result = getattr(self.client, name)(*arguments, **options)
            return self.iterate(result) if inspect.isasyncgen(result) else self.runner.run(result)

        return call

    def iterate(self, replies):
        async def step():
            return await anext(replies, None)

        try:
            yield from iter(lambda: self.runner.run(step()), None)
        finally:
            self.runner.get_loop().run_until_complete(replies.aclose())


@pytest.fixture(params=["Client", "AsyncClient"])
def either(request, stack):
    """Make a client of either class."""

    def make(server, protocol="tfserving", **options):
        client = getattr(tw, request.param)(getattr(server, "address", server), protocol, **{"timeout": 60, **options})
        if request.param == "AsyncClient":
            client = Awaiting(client, stack.enter_context(asyncio.Runner()))
        stack.callback(client.close)
        return client

    return make
