import httpx
import pytest


@pytest.fixture
def mount(serve):
    """Start a server with the model "m", and mount `app` on it."""

    def start(app, prefix="/", **options):
        server = serve(options=options)
        server.mount(prefix, app)
        return server

    return start


@pytest.fixture(params=["1.1", "2"])
def client_of(request, stack):
    def connect(server):
        versions = {"http1": request.param == "1.1", "http2": request.param == "2"}
        client = httpx.Client(base_url=f"http://{server.address}", timeout=60, trust_env=False, **versions)
        return stack.enter_context(client)

    connect.version = request.param
    return connect
