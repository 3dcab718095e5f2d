import os
import signal
from contextlib import ExitStack

import pytest

os.environ["ORT_DISABLE_TELEMETRY"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"

# A shell starts background jobs with Ctrl-C ignored, and the programs that tests start would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


@pytest.fixture
def serve(stack):
    """Start a server whose model "m" is `handler`. Other arguments go to `add_model`, and `options` to the server."""
    import tensorwire as tw

    def start(handler=lambda inputs: inputs, options=None, **model):
        server = tw.Server(**{"port": 0, **(options or {})})
        if handler:
            server.add_model("m", handler, **model)
        server.start()
        stack.callback(server.stop, 0)
        return server

    return start


@pytest.fixture
def connect(stack):
    import tensorwire as tw

    def start(server, protocol="tfserving", **options):
        address = getattr(server, "address", server)
        return stack.enter_context(tw.Client(address, protocol, **{"timeout": 60, **options}))

    return start
