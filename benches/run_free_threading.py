"""A handler in pure Python on one worker and on two. Run it with free-threaded CPython."""

import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import tensorwire as tw
from harness import Table, figure, ratio, save
from load import take_turns

CALLERS, CALLS = 4, 100


def count_primes(inputs: dict[str, Any]) -> dict[str, int]:
    count = 0
    for number in range(2, int(inputs["below"])):
        divisor = 2
        while divisor * divisor <= number and number % divisor:
            divisor += 1
        count += divisor * divisor > number
    return {"count": count}


def rate(client: tw.Client, model: str) -> float:
    def call(_: int) -> None:
        for _ in range(CALLS):
            assert client.predict({"below": 5000}, model=model)["count"] == 669

    with ThreadPoolExecutor(CALLERS) as pool:
        start = time.perf_counter()
        list(pool.map(call, range(CALLERS)))
        return CALLERS * CALLS / (time.perf_counter() - start)


if __name__ == "__main__":
    table = Table(
        "Without the GIL",
        f"A handler that counts the primes below 5,000 in pure Python, on free-threaded CPython. {CALLERS} threads of "
        "the same process call it over gRPC. Each figure is the median of five turns.",
        ["Workers", "Calls per second", "Ratio"],
    )
    server = tw.Server(port=0)
    for workers in (1, 2):
        server.add_model(str(workers), count_primes, workers=workers)
    with server, tw.Client(server.address) as client:
        rates = take_turns({model: partial(rate, client, model) for model in ("1", "2")})
    assert not sys._is_gil_enabled()
    for workers, calls in rates.items():
        table.add(workers, figure(calls), ratio(calls / rates["1"]))
    save("free_threading", [table], peers=[])
