"""`tensorwire bench`."""

import asyncio
import itertools
import json

import pytest
import tensorwire as tw
from server.support import metric
from tensorwire._cli import main


@pytest.fixture
def bench(capsys):
    def run(server, *arguments):
        assert main(["bench", server.address, *arguments, "--seconds=0.2", "--json"]) == 0
        return json.loads(capsys.readouterr().out)

    return run


@pytest.mark.parametrize("protocol", ["tfserving", "kserve", "onnx", "mmdeploy"])
@pytest.mark.parametrize("transport", ["grpc", "http"])
def test_every_protocol_is_loaded(serve, bench, protocol, transport):
    if (protocol, transport) == ("mmdeploy", "http"):
        assert main(["bench", serve().address, "x=[1]", "--protocol=mmdeploy", "--transport=http"]) == 1
        return
    server = serve()
    (row,) = bench(server, "x=[1.5]", f"--protocol={protocol}", f"--transport={transport}", "--concurrency=3")
    assert (row["concurrency"], row["errors"]) == (3, 0)
    assert 3 <= row["calls"] < metric(server, "calls_total", code="OK")


def test_the_figures_agree_with_what_the_server_saw(serve, bench):
    running, peaks = set(), []

    async def wait(inputs):
        running.add(id(inputs))
        await asyncio.sleep(0.05)
        peaks.append(len(running))
        running.remove(id(inputs))
        return inputs

    for row in bench(serve(wait), "x=[1]", "--concurrency=1,5"):
        assert 50 <= row["p50_ms"] <= row["p99_ms"]
        assert 0 < row["rate"] <= min(row["concurrency"] / 0.05, row["calls"] / 0.2)
    assert (peaks[0], max(peaks)) == (1, 5)


def test_failures_are_counted_apart(serve, capsys):
    def flaky(inputs):
        if inputs["x"].item() == 2:
            raise tw.RpcError("ABORTED", "no\x1b")
        return inputs

    assert main(["bench", serve(flaky).address, "x=[1]", "x=[2]", "--concurrency=4", "--seconds=0.2", "--json"]) == 0
    out, err = capsys.readouterr()
    (row,) = json.loads(out)
    assert abs(row["calls"] - row["errors"]) <= 1
    assert row["errors_by_code"] == {"ABORTED": row["errors"]}
    assert "ABORTED; the first: no\\x1b" in err


def test_an_input_that_is_given_again_makes_another_request(serve, bench):
    seen = []
    server = serve(lambda inputs: seen.append((inputs["x"].item(), inputs["k"].item())) or inputs)
    bench(server, "x=[1]", "k=[7]", "x=[2]", "--concurrency=2")
    assert set(seen) == {(1, 7), (2, 7)}


def test_a_stream_lasts_until_its_last_reply(serve, capsys):
    started, ended = itertools.count(), itertools.count()

    def three(inputs):
        next(started)
        yield from [inputs] * 3
        next(ended)

    assert main(["bench", serve(three).address, "x=[1]", "--stream", "--concurrency=1,2", "--seconds=0.1"]) == 0
    header, *rows = capsys.readouterr().out.splitlines()
    assert header.split() == ["concurrency", "calls/s", "p50", "ms", "p99", "ms", "errors"]
    assert [(row.split()[0], row.split()[-1]) for row in rows] == [("1", "0"), ("2", "0")]
    assert next(started) == next(ended) > 0


def test_a_request_that_always_fails_ends_it(serve):
    with pytest.raises(SystemExit, match="every call failed: NOT_FOUND"):
        main(["bench", serve().address, "x=[1]", "--model=other", "--seconds=1"])


@pytest.mark.parametrize("flag", ["--concurrency=0", "--concurrency=1;8", "--concurrency=10001", "--seconds=nan"])
def test_a_bad_number_is_refused(capsys, flag):
    with pytest.raises(SystemExit):
        main(["bench", "127.0.0.1:1", "x=[1]", flag])
    assert "expected" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["bench", "predict"])
def test_a_bad_address_is_not_blamed_on_an_input(capsys, tmp_path, command):
    (file := tmp_path / "request.json").write_text('{"x": [1]}')
    assert main([command, "http://127.0.0.1:1/models/m", str(file)]) == 1
    assert capsys.readouterr().err.startswith("tensorwire: an address is")
