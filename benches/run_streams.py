"""A streaming model behind ModelStreamInfer, beside grpcio's servers."""

import asyncio
import statistics
import time
from contextlib import ExitStack

import grpc
import numpy as np
import tensorwire as tw
from harness import Table, duration, figure, ratio, save
from load import GRPC, Load, framed, running, server_command, take_turns
from stream_servers import METHOD, SERVERS, tokens
from tensorwire.kserve.grpc_service_pb2 import ModelStreamInferResponse

REPLIES = 1000
REQUEST = tw.kserve.encode_request({"count": np.int64([REPLIES])}, model="m")


def checked_size(port: int) -> int:
    with grpc.insecure_channel(f"127.0.0.1:{port}") as channel:
        replies = list(channel.stream_stream(METHOD)(iter([REQUEST])))
    responses = [ModelStreamInferResponse.FromString(reply).infer_response for reply in replies]
    found = [tw.kserve.decode_response(response).outputs["y"] for response in responses]
    np.testing.assert_array_equal(found, list(tokens(REPLIES)), strict=True)
    return sum(len(framed(reply)) for reply in replies)


async def time_to_first_reply(port: int, streams: int) -> float:
    async with grpc.aio.insecure_channel(f"127.0.0.1:{port}") as channel:
        await channel.channel_ready()
        stub = channel.stream_stream(METHOD)

        async def first_reply() -> tuple[float, grpc.aio.Call]:
            start, call = time.perf_counter(), stub(iter([REQUEST]))
            await call.read()
            return time.perf_counter() - start, call

        times = []
        for _ in range(max(2, 20 // streams)):
            for seconds, call in await asyncio.gather(*(first_reply() for _ in range(streams))):
                times.append(seconds)
                call.cancel()
            await asyncio.sleep(0.02)
        return statistics.median(times)


def main() -> None:
    ours, peers = list(SERVERS)[:2], list(SERVERS)[2:]
    rates = Table(
        "Replies a second",
        f"Each request gets {REPLIES:,} replies of int32[1,4] from a generator, read by h2load; the median of five "
        "turns. grpcio has a thread for each stream, or uvloop, and changes only the bytes of one upb message.",
        ["Streams", *SERVERS, "Ours, sync, over the best peer"],
    )
    waits = Table(
        "Time to the first reply",
        "The median over streams that grpc.aio opens together on a connected channel.",
        ["Streams", *SERVERS],
    )
    with ExitStack() as stack:
        command = {name: server_command(name, "stream_servers.py") for name in SERVERS}
        ports = {name: stack.enter_context(running(*command[name])).port for name in SERVERS}
        sizes = {name: checked_size(port) for name, port in ports.items()}
        for streams in (1, 32, 320):
            loads = {
                name: Load(
                    f"http://127.0.0.1:{port}{METHOD}", framed(REQUEST), sizes[name], [*GRPC, f"-m{streams}"], streams
                )
                for name, port in ports.items()
                if streams < 100 or name in ours
            }
            calls = take_turns({name: load.rate for name, load in loads.items()})
            lead = [ratio(calls[ours[0]] / max(calls[name] for name in peers))] if streams < 100 else [""] * 3
            rates.add(str(streams), *(figure(rate * REPLIES) for rate in calls.values()), *lead)
        for streams in (1, 32):
            turns = {
                name: lambda port=port, streams=streams: asyncio.run(time_to_first_reply(port, streams))
                for name, port in ports.items()
            }
            waits.add(str(streams), *map(duration, take_turns(turns).values()))
    save("streams", [rates, waits], peers=["grpcio", "protobuf"])


if __name__ == "__main__":
    main()
