"""`make demo`: encode and decode a request in each format, call a model over each protocol, and stream."""

import json
from collections.abc import Iterator
from typing import Any
from urllib.request import urlopen

import numpy as np
import tensorwire as tw
from numpy.typing import NDArray
from tensorwire import coreml, kserve, mmdeploy, onnx, tfserving

COLORS = ["red", "green", "blue"]


def dominant_color(inputs: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    """A small model: the softmax of each image's channel means."""
    weights = np.exp(10 * inputs["image"].mean(axis=(2, 3)))
    return {"scores": weights / weights.sum(axis=1, keepdims=True)}


def ranking(inputs: dict[str, NDArray[Any]]) -> Iterator[dict[str, Any]]:
    """A streaming model: each color in turn, the likeliest first."""
    for index in np.argsort(-dominant_color(inputs)["scores"][0]):
        yield {"color": COLORS[index]}


def show_codec(image: NDArray[Any]) -> None:
    print(f"Codec: a {image.dtype}{list(image.shape)} image, there and back")
    for name, format in {"tfserving": tfserving, "onnx": onnx, "mmdeploy": mmdeploy, "kserve": kserve}.items():
        data = format.encode_request({"image": image})
        report(f"{name} request", data, format.decode_request(data).inputs["image"], image)
    data = coreml.encode_tensor(image)
    report("coreml value", data, coreml.decode_tensor(data), image)


def report(what: str, data: bytes, decoded: NDArray[Any], original: NDArray[Any]) -> None:
    np.testing.assert_array_equal(decoded, original, strict=True)
    is_view = np.shares_memory(decoded, np.frombuffer(data, np.uint8))
    print(f"  {what:<18} {len(data):,} bytes, decoded {'without' if is_view else 'with'} a copy")


def show_server(image: NDArray[Any]) -> None:
    server = tw.Server(port=0)
    server.add_model("color", dominant_color, inputs={"image": ("float32", [None, 3, None, None])})
    expected = dominant_color({"image": image})["scores"]

    def show(protocol: str, scores: NDArray[Any]) -> None:
        np.testing.assert_array_equal(scores, expected, strict=True)
        print(f"  {protocol:<18} {COLORS[scores.argmax()]} ({scores.max():.1%})")

    with server:
        print(f"Server: one Python function on {server.address}")
        for protocol in ("tfserving", "onnx", "mmdeploy", "kserve"):
            with tw.Client(server.address, protocol=protocol) as client:
                show(f"{protocol} gRPC", client.predict({"image": image}, model="color", timeout=10)["scores"])
        body = json.dumps({"instances": image.tolist()}).encode()
        with urlopen(f"http://{server.address}/v1/models/color:predict", body) as reply:
            show("JSON over HTTP", np.array(json.load(reply)["predictions"], np.float32))


def show_streams(image: NDArray[Any]) -> None:
    server = tw.Server(port=0)
    server.add_model("ranking", ranking)
    with server, tw.Client(server.address, protocol="kserve") as client:
        print("Streaming: a function that yields")
        for outputs in client.stream({"image": image}, model="ranking", timeout=10):
            print(f"  {'kserve gRPC':<18} {outputs['color'].item().decode()}")
        body = json.dumps({"image": image.tolist()}).encode()
        with urlopen(f"http://{server.address}/v2/models/ranking/generate_stream", body) as events:
            for event in filter(bytes.strip, events):
                print(f"  {'server-sent event':<18} {json.loads(event.removeprefix(b'data: '))['color']}")


if __name__ == "__main__":
    greenish = np.random.default_rng(0).random((1, 3, 224, 224), np.float32) * np.float32([0.4, 1, 0.5])[:, None, None]
    show_codec(greenish)
    show_server(greenish)
    show_streams(greenish)
