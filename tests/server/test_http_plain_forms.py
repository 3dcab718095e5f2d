"""The plain dialect: files, forms, and bodies whose content type says little."""

import json
import random
import subprocess
from urllib.parse import urlencode

import numpy as np
import pytest
import requests
import tensorwire as tw
from server.plain_support import calling, refusal

JPEG = b"\xff\xd8\xff\xe0\x00\x10JFIF\x00" + bytes(range(256)) + b"\r\n--\r\n"
IMAGE = {"image": (bytes, [None])}
TEXT = {"text": (str, [None])}
CURL = "application/x-www-form-urlencoded"
FETCH = "text/plain;charset=UTF-8"


def typed(content_type):
    return {"content-type": content_type} if content_type else {}


def listed(arrays):
    return {name: array.tolist() for name, array in arrays.items()}


def send(post, **options):
    with requests.Session() as session:
        session.trust_env = False
        return session.post(f"http://{post.server.address}/models/m", timeout=60, **options)


def multipart(*parts):
    body = b"".join(b"--B\r\nContent-Disposition: form-data; %b\r\n\r\n%b\r\n" % part for part in parts)
    return body + b"--B--\r\n", typed("multipart/form-data; boundary=B")


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["-d", '{"image": ["a=b&c"]}'], [b"a=b&c"]),
        (["--data-binary", "@cat.jpg"], [JPEG]),
        (["--data-binary", "@cat.jpg", "-H", "Content-Type: image/jpeg"], [JPEG]),
        (["-X", "POST", "-T", "cat.jpg"], [JPEG]),
        (["-F", "image=@cat.jpg"], [JPEG]),
        (["-F", "image=@cat.jpg", "-F", "image=two"], [JPEG, b"two"]),
        (["-d", "image=a+b", "--data-urlencode", "image=ü&="], [b"a b", "ü&=".encode()]),
        (["-d", "just some words, 1+1=2"], [b"just some words, 1+1=2"]),
    ],
)
def test_what_curl_sends(tmp_path, arguments, expected):
    (tmp_path / "cat.jpg").write_bytes(JPEG)
    with calling(inputs=IMAGE) as post:
        url = f"http://{post.server.address}/models/m"
        subprocess.run(["curl", "-sS", "--fail", "--noproxy", "*", url, *arguments], cwd=tmp_path, check=True)
    assert listed(post.seen) == {"image": expected}


@pytest.mark.parametrize("content_type", [None, CURL, FETCH, "Application/JSON; charset=utf-8", "application/ld+json"])
@pytest.mark.parametrize("start", ["", "\ufeff", " \r\n\t", " " * 600], ids=["bare", "BOM", "spaces", "many spaces"])
def test_json_is_read_under_the_types_that_clients_send_unasked(content_type, start):
    with calling(inputs=TEXT) as post:
        assert post(start + '{"text": ["ü"]}\r\n', typed(content_type)).json == {"text": ["ü"]}


@pytest.mark.parametrize("content_type", [None, CURL, FETCH, "application/json"])
@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("{'text': 'a'}", "at byte 1 of the JSON"),
        ("'{text: a}'", "expected an object of inputs or a list of records"),
        ('{"text": "a"', "where it ends"),
        ('{"txet": "a"}', 'no input "txet"'),
        ('{"text": "ü"}'.encode("latin-1"), "must be sent as UTF-8"),
        *[('{"text": "a"}'.encode(name), "UTF-16") for name in ["utf-16", "utf-16-le", "utf-16-be"]],
    ],
)
def test_a_slip_in_json_does_not_reach_the_model_as_a_file(content_type, body, error):
    with calling(inputs=TEXT) as post:
        refusal(post(body, typed(content_type)), error)


@pytest.mark.parametrize("content_type", ["application/octet-stream", "text/plain", "text/csv", "image/png"])
@pytest.mark.parametrize("body", [b'{"image": "a"}', b"image=a", b""])
def test_a_body_of_any_other_type_is_the_bytes_input_whatever_it_holds(content_type, body):
    with calling(inputs=IMAGE) as post:
        assert post(body, typed(content_type)).status == 200
    assert listed(post.seen) == {"image": [body]}


def test_binary_files_without_a_type_arrive_whole_whatever_their_first_byte():
    rng = random.Random(0)
    with calling(inputs=IMAGE) as post:
        for first in range(256):
            body = bytes([first]) + rng.randbytes(600)
            assert post(body, typed(CURL)).status == 200, body
            assert listed(post.seen) == {"image": [body]}


@pytest.mark.parametrize(
    ("inputs", "query", "expected"),
    [
        (None, "", {"input": [JPEG]}),
        (["image"], "", {"image": [JPEG]}),
        ({"image": bytes}, "", {"image": [JPEG]}),
        ({"image": (bytes, [])}, "", {"image": JPEG}),
        ({"image": (bytes, [None, 1])}, "?other=1", {"image": [[JPEG]]}),
        ({**TEXT, **IMAGE, "k": ("int8", [None])}, "?text=7&k=3", {"text": ["7"], "image": [JPEG], "k": [3]}),
    ],
)
def test_a_file_takes_the_declared_shape_and_the_query_gives_the_other_inputs(inputs, query, expected):
    with calling(inputs=inputs) as post:
        assert post(JPEG, typed("image/jpeg"), query=query).status == 200
    assert listed(post.seen) == expected


@pytest.mark.parametrize(
    ("request_", "query", "expected"),
    [
        (({"image": ["a", "b"]},), "?k=3", {"image": [b"a", b"b"], "k": [3, 3]}),
        (multipart((b'name="image"', b"a"), (b'name="image"', b"b")), "?k=3", {"image": [b"a", b"b"], "k": [3, 3]}),
        (("image=a", typed(CURL)), "?k=3&size=[4,5]", {"image": [b"a"], "k": [3], "size": [4, 5]}),
        (({"image": ["a", "b"]},), "?k=[3,4]", {"image": [b"a", b"b"], "k": [3, 4]}),
        (({"k": [1, 2]},), "?image=a", {"image": [b"a", b"a"], "k": [1, 2]}),
        (({"image": []},), "?k=3", {"image": [], "k": []}),
        (({"image": "a", "k": 1},), "?k=3", {"image": [b"a"], "k": [1]}),
        ((b"",), "?image=a", {"image": [b"a"], "k": [5]}),
    ],
)
def test_the_query_gives_the_inputs_that_any_body_leaves_out(request_, query, expected):
    k, size = tw.TensorSpec("int64", [None], default=5), tw.TensorSpec("int64", [2], optional=True)
    with calling(inputs={**IMAGE, "k": k, "size": size}) as post:
        assert post(*request_, query=query).status == 200
        assert listed(post.seen) == expected
        refusal(post([{"image": "a"}], query="?k=3"), 'input "k" is in the query, but records must hold')


def test_a_form_takes_missing_and_infinite_values_as_python_writes_them():
    with calling(inputs={"x": ("float32", [None]), "k": tw.TensorSpec("int64", [None], default=5)}) as post:
        assert send(post, data={"x": [np.nan, np.inf, -np.inf], "k": [1.0, np.nan, 2.0]}).status_code == 200
    np.testing.assert_equal(listed(post.seen), {"x": [np.nan, np.inf, -np.inf], "k": [1, 5, 2]})


def test_a_model_without_one_bytes_input_says_what_it_takes():
    with calling(inputs={"x": ("float32", [None])}) as post:
        refusal(post(JPEG, typed("image/jpeg")), r'got 273 bytes of type "image/jpeg".* takes "x" \(float32\[\?\]\)')
        assert post('{"x": [1]}', typed("text/plain")).json == {"x": [1]}
        refusal(post(b""), 'input "x" .* is missing')
    with calling(inputs={**TEXT, "k": "int64"}) as post:
        refusal(post('// a note\n{"text": "a", "k": 1}', typed(CURL)), 'expected a JSON object.* start with "// a note')
        assert post('{"text": "a", "k": 1}', typed("text/plain")).json == {"text": ["a"], "k": 1}
    with calling(inputs={"left": bytes, "right": bytes}) as post:
        refusal(post(JPEG, typed("image/jpeg")), 'one bytes input, and this one takes "left"')


@pytest.mark.parametrize(("dtype", "expected"), [(str, "ü"), (bytes, "\ufeffü")])
def test_a_text_input_loses_the_byte_order_mark_of_its_file(dtype, expected):
    with calling(inputs={"text": (dtype, [None])}) as post:
        assert post("\ufeffü", typed("text/plain")).json == {"text": [expected]}


FORM = {**TEXT, "k": ("int64", [None]), "box": ("float32", [None, 2]), "on": ("bool", [None])}


@pytest.mark.parametrize("is_multipart", [True, False])
@pytest.mark.parametrize(
    ("fields", "expected"),
    [
        (
            {"text": "12", "k": 3, "box": "[1, 2]", "on": True},
            {"text": ["12"], "k": [3], "box": [[1, 2]], "on": [True]},
        ),
        (
            {"text": ["a\r\nü", ""], "k": [3, 4], "box": ["[1, 2]", ""], "on": ["on", "0"]},
            {"text": ["a\r\nü", ""], "k": [3, 4], "box": [[1, 2], [None, None]], "on": [True, False]},
        ),
        (
            {"text": "[1]", "k": "[3, 4]", "box": "[[1, 2], [3, 4]]", "on": "[true]"},
            {"text": ["[1]"], "k": [3, 4], "box": [[1, 2], [3, 4]], "on": [True]},
        ),
    ],
)
def test_a_form_gives_fields_by_name_and_a_repeated_name_gives_rows(is_multipart, fields, expected):
    with calling(inputs=FORM | IMAGE) as post:
        if is_multipart:
            reply = send(post, data=fields, files=[("image", ("a.jpg", JPEG)), ("image", ("b.jpg", b""))]).json()
        else:
            reply = send(post, data=fields | {"image": [JPEG, b""]}).json()
    assert post.seen["image"].tolist() == [JPEG, b""]
    assert {name: reply[name] for name in FORM} == expected


def test_undeclared_fields_are_numbers_if_they_all_read_as_such_and_files_are_bytes():
    fields = {"n": [1, 2.5], "zip": ["007", "1"], "word": "null", "row": "[1, 2]", "flag": "true"}
    with calling() as post:
        assert send(post, data=fields, files={"file": b"12"}).status_code == 200
    expected = {"n": [1, 2.5], "zip": [b"007", b"1"], "word": [b"null"], "row": [1, 2], "flag": [True], "file": [b"12"]}
    assert listed(post.seen) == expected


@pytest.mark.parametrize(
    ("request_", "error"),
    [
        (multipart((b'name="k"', b"1"), (b'name="k"', b"two")), 'row 1: input "k": .* fits int64 .* found `two`'),
        (multipart((b'name="k"', b"")), 'row 0: input "k": expected int64, got null'),
        (multipart((b'name="key"', b"1")), 'no input "key"'),
        (multipart((b'name="k"; filename=""', b"")), 'input "k" .* is missing'),
        (multipart((b'filename="a"', b"1")), "has no name"),
        ((multipart((b'name="k"', b"1"))[0][:-9], multipart()[1]), "malformed"),
        ((multipart((b'name="k"', b"1"))[0], typed("multipart/form-data")), "boundary"),
        (("k=1&%ff=2", typed(CURL)), "is not UTF-8"),
    ],
)
def test_a_bad_form_is_refused(request_, error):
    with calling(inputs={"k": ("int64", [None])}) as post:
        refusal(post(*request_), error)


def test_forms_have_limits():
    with calling(lambda inputs: {"rows": len(inputs["k"])}, inputs={"k": ("int64", [None])}) as post:
        assert post("k=1&" * 100_000, typed(CURL)).json == {"rows": 100_000}
        refusal(post("k=1&" * 100_001, typed(CURL)), "at most 100000 fields", 413)
    with calling(server={"max_decoded_bytes": 1000}) as post:
        refusal(post(*multipart((b'name="a"', b"x" * 2000))), "max_decoded_bytes", 413)
        refusal(post(b"x" * 2000, typed("image/png")), "max_decoded_bytes", 413)


def test_random_files_survive_a_form_and_damaged_bodies_are_answered():
    rng = random.Random(1)
    pieces = [b"\r\n", b"--", b"\r\n\r\n", b"\r\n-B", b"\xff", b"&", b"=", b"%", b"+", b'"', b"null", b"[", b"{"]
    with calling() as post:
        for _ in range(100):
            files = [b"".join(rng.choices(pieces, k=rng.randrange(8))) for _ in range(rng.randint(1, 4))]
            form = multipart(*[(b'name="f"; filename="f"', file) for file in files])
            assert post(*form).status == 200
            assert listed(post.seen) == {"f": files}
            records = json.dumps([{"a": np.ones((2, 2)).tolist(), "b": None}] * 2).encode()
            for body, headers in [form, (urlencode({"f": files}, True).encode(), typed(CURL)), (records, {})]:
                at = rng.randrange(len(body))
                assert post(body[:at] + rng.choice(pieces) + body[at + rng.randrange(4) :], headers).status in (
                    200,
                    400,
                )


@pytest.mark.parametrize(
    ("encoding", "charset"),
    [
        ("utf-8", "UTF-8"),
        ("utf-8", "us-ascii"),
        ("utf-8", "binary"),
        ("latin-1", "ISO-8859-1"),
        ("utf-16-le", '"utf-16le"'),
        ("utf-16", "utf-8"),
        ("utf-16", None),
    ],
)
def test_text_is_decoded_by_its_mark_or_its_charset_and_bytes_are_not(encoding, charset):
    body, kind = "café".encode(encoding), f"text/plain; charset={charset}" if charset else "text/plain"
    for inputs, expected in [(TEXT, {"text": ["café"]}), (IMAGE, {"image": [body]})]:
        with calling(inputs=inputs) as post:
            for options in {"data": body, "headers": typed(kind)}, {"files": {next(iter(inputs)): ("a", body, kind)}}:
                assert send(post, **options).ok and listed(post.seen) == expected


def test_text_that_cannot_be_decoded_is_refused_with_its_charset():
    with calling(inputs=TEXT) as post:
        refusal(post("é".encode("cp037") + b"\xe9", typed("text/plain; charset=cp037")), 'input "text".* not UTF-8')
        refusal(post("a".encode("utf-32"), typed("text/plain")), 'input "text" is UTF-32')
        refusal(post("a".encode("utf-32-be"), typed("text/plain; charset=UTF-32BE")), 'input "text" is UTF-32')
        refusal(post(b"abc", typed("text/plain; charset=utf-16")), 'input "text" is not valid UTF-16LE')
        refusal(post('{"text": "café"}'.encode("cp1252")), "JSON must be sent as UTF-8")


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        ('{"text": "a"}', "application/json, application/json"),
        ('{"text": "a"}', "application/json charset=utf-8"),
        ("\ufefftext=a", CURL),
    ],
)
def test_a_slip_does_not_make_a_file_of_json_or_a_form(body, content_type):
    with calling(inputs=TEXT) as post:
        assert post(body.encode(), typed(content_type)).json == {"text": ["a"]}


def test_a_repeated_name_is_one_row_only_if_the_declared_size_says_so():
    with calling(inputs={"x": ("int64", [None, 3])}) as post:
        assert post("x=1&x=2&x=3", typed(CURL)).json == {"x": [[1, 2, 3]]}
    for dtype in "int64", str:
        with calling(inputs={"x": (dtype, [None, None])}) as post:
            refusal(post("x=1&x=2&x=3", typed(CURL)), r'input "x".*\[3\]')
            assert post("x=1", typed(CURL)).status == 200 and post.seen["x"].shape == (1, 1)


def test_a_name_with_quotes_survives_a_form():
    with calling(inputs={'5" size': ("int64", [None])}) as post:
        assert send(post, files={'5" size': (None, "3")}).json() == {'5" size': [3]}


def test_a_quoted_value_in_the_query_is_text_without_its_quotes():
    with calling(inputs=TEXT | {"lang": (str, [None])}) as post:
        for value in "%2212%22", "12":
            assert post({"text": "a"}, query=f"?lang={value}").json["lang"] == ["12"]
