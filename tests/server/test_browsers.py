"""CORS and cross-site requests, by their headers. tests/heavy/test_cors.py has a real browser."""

import itertools
from urllib.parse import urlsplit

import httpx
import pytest
import tensorwire as tw
from server.support import eventually, fails, fetch, grpc_call, serving

APP = "https://app.example"
PREDICT = "/v1/models/m:predict"
BODY = {"instances": [1]}
CROSS_SITE = {"origin": APP, "sec-fetch-site": "cross-site"}
PREFLIGHT = {"origin": APP, "access-control-request-method": "POST"}


async def app(scope, receive, send):
    headers = [(b"x-own", b"1"), (b"vary", b"accept"), (b"content-length", b"0")]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body"})


def granted(reply):
    return {name[15:]: value for name, value in reply.headers.items() if name.startswith("access-control-")}


def test_requests_are_told_apart_as_gos_cross_origin_protection_does(serve):
    server = serve(options={"cors": [APP]})
    server.mount("/app", app)
    own = f"http://{server.address}"
    origins = [None, "", own, f"https://{server.address}", "http://127.0.0.1", own + "0", "null", server.address, APP]
    sites = [None, "", "same-origin", "none", "same-site", "cross-site", "Same-Origin"]
    verbs = ["GET", "HEAD", "OPTIONS", "POST", "PUT", "DELETE"]
    with httpx.Client(base_url=own, trust_env=False) as client:
        for verb, site, origin in itertools.product(verbs, sites, origins):
            if verb in verbs[:3] or origin == APP:
                passes = True
            elif site:
                passes = site in ("same-origin", "none")
            else:
                passes = not origin or urlsplit(origin).netloc == server.address
            headers = {name: text for name, text in [("origin", origin), ("sec-fetch-site", site)] if text is not None}
            assert client.request(verb, "/app", headers=headers).status_code == (200 if passes else 403), headers


@pytest.mark.parametrize(
    "path", [PREDICT, "/score", "/v2/models/m/infer", "/v2/repository/models/m/unload", "/models/m", "/app/x", "/none"]
)
def test_a_cross_site_post_reaches_no_route(serve, path):
    seen = []
    server = serve(seen.append)
    server.mount("/app", lambda scope, receive, send: seen.append(scope["type"]) or app(scope, receive, send))
    reply = fetch(server, path, b"x" * 3_000_000, CROSS_SITE)
    assert (reply.status, granted(reply), seen) == (403, {}, ["lifespan"])
    assert reply.json == {
        "error": f'a page from "{APP}" may not call this server; list its origin in cors= or --cors-origin'
    }


def test_grpc_is_refused_too_unless_the_origin_is_listed(serve):
    with fails("PERMISSION_DENIED", "cors="):
        grpc_call(serve(), "kserve", "ServerLive", metadata=list(CROSS_SITE.items()))
    assert grpc_call(serve(options={"cors": APP}), "kserve", "ServerLive", metadata=list(CROSS_SITE.items())).live


def test_http2_compares_the_origin_with_its_authority(serve):
    own = f"http://{serve().address}"
    with httpx.Client(http1=False, http2=True, trust_env=False) as client:
        statuses = [client.post(own + PREDICT, json=BODY, headers={"origin": by}).status_code for by in (own, APP)]
    assert statuses == [200, 403]


def test_a_preflight_needs_no_token(serve):
    server = serve(options={"cors": [APP], "token": "secret"})
    asked = {"access-control-request-headers": "authorization,x-a", "access-control-request-private-network": "true"}
    reply = fetch(server, PREDICT, None, PREFLIGHT | asked, method="OPTIONS")
    assert (reply.status, reply.headers["vary"]) == (204, "origin")
    assert granted(reply) == {
        "allow-origin": APP,
        "allow-methods": "POST",
        "allow-headers": "authorization,x-a",
        "allow-credentials": "true",
        "allow-private-network": "true",
        "max-age": "7200",
    }
    other = fetch(server, PREDICT, None, PREFLIGHT | {"origin": APP + ".evil.example"}, method="OPTIONS")
    assert (other.status, granted(other)) == (403, {})


def test_every_reply_to_a_listed_origin_can_be_read(serve):
    server = serve(options={"cors": [APP], "token": "secret", "max_request_bytes": 100})
    server.mount("/app", app)
    headers = CROSS_SITE | {"authorization": "Bearer secret"}
    replies = [
        fetch(server, PREDICT, BODY, CROSS_SITE),
        *(fetch(server, PREDICT, body, headers) for body in (BODY, "{", " " * 200)),
        *(fetch(server, path, None, headers) for path in ("/none", PREDICT, "/app")),
    ]
    assert [reply.status for reply in replies] == [401, 200, 400, 413, 404, 405, 200]
    assert {granted(reply)["allow-origin"] for reply in replies} == {APP}
    assert "www-authenticate" in granted(replies[0])["expose-headers"].split(", ")
    assert "x-own" in granted(replies[-1])["expose-headers"].split(", ")
    assert replies[-1].headers.get_all("vary") == ["accept", "origin"]


def test_other_callers_get_only_vary_and_only_if_there_is_a_list(serve):
    for headers in ({}, {"origin": "https://other.example"}):
        listing, plain = (fetch(serve(options={"cors": cors}), "/v2", None, headers) for cors in ([APP], None))
        assert (listing.status, granted(listing), listing.headers["vary"]) == (200, {}, "origin")
        assert (plain.status, granted(plain), plain.headers["vary"]) == (200, {}, None)


def test_a_star_admits_every_page_but_without_credentials(serve):
    server = serve(options={"cors": ["*", APP]})
    reply = fetch(server, PREDICT, BODY, CROSS_SITE | {"origin": "null"})
    assert (reply.status, granted(reply)["allow-origin"]) == (200, "*")
    assert "allow-credentials" not in granted(reply)
    assert granted(fetch(server, PREDICT, BODY, CROSS_SITE))["allow-credentials"] == "true"


@pytest.mark.parametrize(
    ("typed", "sent"),
    [
        ("https://app.example/", APP),
        (" HTTPS://App.Example:443\r\n", APP),
        ("http://a.example, https://app.example,", APP),
        ("http://localhost:80", "http://localhost"),
        ("http://localhost:443", "http://localhost:443"),
        ("http://[0:0:0:0:0:0:0:1]:3000/", "http://[::1]:3000"),
        ("https://Bücher.example", "https://xn--bcher-kva.example"),
        ("chrome-extension://abcdef", "chrome-extension://abcdef"),
    ],
)
def test_origins_as_people_type_them(serve, typed, sent):
    reply = fetch(serve(options={"cors": typed}), PREDICT, BODY, {"origin": sent})
    assert (reply.status, granted(reply)["allow-origin"]) == (200, sent)


@pytest.mark.parametrize(
    ("typed", "cause"),
    [
        ("localhost:3000", "http://"),
        ("https://*.example", "in full"),
        ("null", "local file"),
        ("file:///home/me/page.html", "local file"),
        ("https://app.example/page", "only a scheme"),
        ("https://me@app.example", "only a scheme"),
        ("https://app.example:99999", "port"),
        ("https://faß.example", "xn--"),
    ],
)
def test_what_is_no_origin_is_refused(typed, cause):
    with pytest.raises(ValueError, match=f"is no origin for CORS: .*{cause}"):
        tw.Server(cors=[typed])


def test_the_command_takes_origins_and_logs_a_refusal(tmp_path):
    (tmp_path / "m.py").write_text("def m(inputs):\n    return inputs\n")
    flags = ["--cors-origin", APP + "/", "--cors-origin=http://localhost:3000"]
    with serving(f"{tmp_path}/m.py:m", "--port=0", *flags) as command:
        origins = [APP, "http://localhost:3000", "http://localhost:3001"]
        assert [fetch(command, PREDICT, BODY, {"origin": origin}).status for origin in origins] == [200, 200, 403]
        eventually(lambda: '"http://localhost:3001" may not call' in command.log)
