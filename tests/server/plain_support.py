"""What the tests of the plain dialect share."""

import functools
import inspect
import json
import re
from contextlib import contextmanager

import tensorwire as tw
from server.support import fetch


class Poster:
    """Posts to the model "m". A list or a dict goes as JSON, without a content type."""

    seen = None
    """The handler's last inputs."""

    def __init__(self, server):
        self.server = server

    def __call__(self, body, headers=None, *, query=""):
        body = json.dumps(body) if isinstance(body, list | dict) else body
        return fetch(self.server, f"/models/m{query}", body, headers)


@contextmanager
def calling(handler=lambda inputs: inputs, server=None, **options):
    post = Poster(tw.Server(port=0, **server or {}))

    @functools.wraps(handler)
    def noting(inputs, **call):
        post.seen = inputs
        return handler(inputs, **call)

    is_plain = not inspect.isgeneratorfunction(handler) and len(inspect.signature(handler).parameters) == 1
    post.server.add_model("m", noting if is_plain else handler, **options)
    with post.server:
        yield post


def refusal(reply, pattern, status=400):
    assert reply.status == status, reply.body
    assert re.search(pattern, reply.json["error"]), reply.json["error"]


def strict_json(text):
    def refuse(word):
        raise ValueError(f"{word} is not JSON")

    return json.loads(text, parse_constant=refuse)
