"""Pages of other origins call the server, in headless Chromium."""

import pytest
from server.support import eventually

FETCH = """
const [url, options, done] = arguments;
fetch(url, options).then(
    async reply => done({status: reply.status, headers: Object.fromEntries(reply.headers), text: await reply.text()}),
    error => done(error.name));
"""
SUBMIT = """
const form = Object.assign(document.createElement("form"), {method: "post", action: arguments[0]});
form.append(Object.assign(document.createElement("input"), {name: "x", value: "1"}));
document.body.append(form);
form.submit();
"""
POST = {"method": "POST", "body": '{"x": [1]}'}


async def app(scope, receive, send):
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/html")]})
    await send({"type": "http.response.body", "body": scope["method"].encode()})


@pytest.fixture
def page(chromium, serve):
    """The origin of the page that the browser shows."""
    site = serve(None)
    site.mount("/page", app)
    chromium.get(f"http://{site.address}/page")
    return f"http://{site.address}"


def test_a_listed_page_calls_with_a_token_and_reads_errors_and_headers(chromium, page, serve):
    def handler(inputs, call):
        call.set_reply_metadata({"x-note": "hello"})
        return inputs

    def fetch(path, **options):
        return chromium.execute_async_script(FETCH, f"http://{server.address}{path}", POST | options)

    server = serve(handler, {"cors": page.upper() + "/", "token": "secret"})
    server.mount("/api", app)
    headers = {"authorization": "Bearer secret", "content-type": "application/json", "x-own": "1"}
    reply = fetch("/models/m", headers=headers, credentials="include")
    assert (reply["status"], reply["text"].strip(), reply["headers"]["x-note"]) == (200, '{"x":[1]}', "hello")
    assert fetch("/api/x", headers=headers, method="PATCH")["text"] == "PATCH"
    assert fetch("/models/other", headers=headers)["status"] == 404
    assert fetch("/models/m")["headers"]["www-authenticate"] == "Bearer"


def test_a_star_admits_any_page(chromium, page, serve):
    url, headers = f"http://{serve(options={'cors': '*'}).address}/models/m", {"authorization": "Bearer unused"}
    assert chromium.execute_async_script(FETCH, url, POST | {"headers": headers})["status"] == 200


def test_no_other_page_reaches_a_handler_or_an_app(chromium, page, serve):
    seen = []
    server = serve(lambda inputs: seen.append("model") or inputs, {"cors": "https://app.example"})
    server.mount("/api", lambda scope, receive, send: seen.append(scope.get("method")) or app(scope, receive, send))
    seen.clear()
    own = f"http://{server.address}"
    for url in (f"{own}/models/m", f"{own}/api/x"):
        assert chromium.execute_async_script(FETCH, url, POST) == "TypeError"
        assert chromium.execute_async_script(FETCH, url, POST | {"headers": {"x-own": "1"}}) == "TypeError"
        assert chromium.execute_async_script(FETCH, url, POST | {"mode": "no-cors"})["status"] == 0
    chromium.execute_script(SUBMIT, f"{own}/models/m")
    eventually(lambda: "may not call this server" in chromium.page_source)
    assert seen == []

    chromium.get(f"{own}/api/page")
    assert chromium.execute_async_script(FETCH, "/models/m", POST)["status"] == 200
    assert seen == ["GET", "model"]
