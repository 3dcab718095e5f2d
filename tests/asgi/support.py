"""The parts of small ASGI apps."""

import functools
import json


def http_only(app):
    @functools.wraps(app)
    async def checked(scope, receive, send):
        assert scope["type"] == "http"
        await app(scope, receive, send)

    return checked


def start(status=200, headers=()):
    return {"type": "http.response.start", "status": status, "headers": headers}


def piece(body=b"", more=True):
    return {"type": "http.response.body", "body": body, "more_body": more}


async def reply(send, value):
    body = json.dumps(value).encode()
    await send(start(headers=[(b"content-length", b"%d" % len(body))]))
    await send(piece(body, more=False))


def answering(value):
    return http_only(lambda scope, receive, send: reply(send, [value, scope["root_path"], scope["path"]]))


async def read_all(receive):
    """None if the client goes first."""
    pieces = []
    while (message := await receive())["type"] == "http.request":
        pieces.append(message["body"])
        if not message["more_body"]:
            return b"".join(pieces)


@http_only
async def measure(scope, receive, send):
    if (body := await read_all(receive)) is not None:
        await reply(send, len(body))
