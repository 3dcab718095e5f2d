"""`--token-file` and `TENSORWIRE_TOKEN`."""

import argparse
import re

import pytest
from hosting.support import write
from server.support import fetch, serving
from tensorwire._cli import security


@pytest.fixture(params=["file", "variable"])
def read(request, tmp_path, monkeypatch):
    def tokens(text):
        monkeypatch.setenv("TENSORWIRE_TOKEN", text if request.param == "variable" else "overridden")
        file = write(tmp_path / "tokens", text) if request.param == "file" else None
        return security.tokens(argparse.Namespace(token_file=file))

    return tokens


@pytest.mark.parametrize(
    "text",
    [
        "a#1\nb/2==",
        "# changed in spring\r\n\r\n  a#1\t# the old one\r\n#retired\r\nb/2==\r\n",
        "a#1\xa0\rb/2== #new\r",
        "# a line separator\u2028is\x0cno\x85line\na#1\nb/2==\n",
    ],
)
def test_each_line_has_one_token_or_a_comment(read, text):
    assert read(text) == ["a#1", "b/2=="]


@pytest.mark.parametrize(
    "line",
    [
        "Bearer secret",
        "secret other",
        "TOKEN=secret",
        "name: secret",
        '"secret"',
        "secret,",
        "secret:",
        "[secret]",
        "{",
        "---",
        "sécret",
    ],
)
def test_any_other_line_is_refused_by_its_number_and_not_shown(read, line):
    with pytest.raises(ValueError, match=r"(tokens|\$TENSORWIRE_TOKEN):3: expected one token") as caught:
        read(f"first\n\n{line}\n")
    assert not re.search("s.cret", str(caught.value).rpartition(":3:")[2])


@pytest.mark.parametrize("text", ["", " \n", "# none yet\n"])
def test_a_source_without_a_token_never_turns_the_check_off(read, text):
    with pytest.raises(ValueError, match="holds no token"):
        read(text)


def test_a_word_of_a_comment_admits_nobody(tmp_path):
    tokens = write(tmp_path / "tokens", "# changé in spring\nreal\n".encode("cp1252"))
    with serving("copy:copy", "--port=0", f"--token-file={tokens}") as server:
        for word, status in {"in": 401, "#": 401, "real": 200}.items():
            assert fetch(server, "/v2/models/copy", headers={"authorization": f"Bearer {word}"}).status == status
