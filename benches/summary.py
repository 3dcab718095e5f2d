"""The rows that open docs/performance.md. Each is a cell of a benchmark's table."""

from typing import NamedTuple


class Headline(NamedTuple):
    job: str
    peer: str
    benchmark: str
    table: str
    row: str
    column: str | None = None
    """By default, the last."""
    is_charted: bool = False


PLAIN, MOUNTED = ("plain", "Plain JSON calls"), ("plain", "A mounted FastAPI app")
FUNCTION, ONNX = ("peers", "A Python function"), ("peers", "An ONNX model")
REPOSITORY, PIPELINE = ("triton_repository", "A Triton repository"), ("pipeline", "An image classifier")
DECODE = ("codec", "Decoding a TensorFlow Serving request")
ENCODE = ("codec", "Encoding a TensorFlow Serving request")
MESSAGES, JSON = ("messages", "Drop-in messages"), ("messages", "JSON, text and protobuf-py")
INSTALL = ("install", "Unmodified onnx, after `tw.pb2.install`")
IMAGE, UPB = "float32[1,3,224,224]", "protobuf (upb)"

HEADLINES = [
    Headline("Serve small JSON calls", "mosec, LitServe and FastAPI", *PLAIN, "float32[1,4]; 32", is_charted=True),
    Headline("Serve tiny gRPC calls", "Triton, MLServer and KServe", *FUNCTION, "float32[1,4]; 4 x 8", is_charted=True),
    Headline("Serve an image", "Triton, MLServer and KServe", *FUNCTION, f"{IMAGE}; 4 x 2", is_charted=True),
    Headline("Serve 19 MB", "Triton, MLServer and KServe", *FUNCTION, "float32[32,3,224,224]; 2 x 1"),
    Headline("Serve MiniLM in batches", "Triton and MLServer", *ONNX, "up to 8 rows", is_charted=True),
    Headline("Label JPEGs with ResNet-18", "Triton, mosec and LitServe", *PIPELINE, "2 x 1; 32", is_charted=True),
    Headline("Run a tiny Triton `model.py`", "Triton", *REPOSITORY, "float32[1,4]; 4 x 8"),
    Headline("Run a three-step ensemble", "Triton", *REPOSITORY, "three-step ensemble, float32[1,4]; 4 x 8"),
    Headline("Run a FastAPI app", "uvicorn and Granian", *MOUNTED, "A pydantic model; 32"),
    Headline("The same, with one caller", "uvicorn and Granian", *MOUNTED, "A pydantic model; 1"),
    Headline("Send an image", "tritonclient and grpcio", "client", "Clients", IMAGE, is_charted=True),
    Headline("Decode an image request", UPB, *DECODE, f"{IMAGE} raw", "Speed over upb", is_charted=True),
    Headline("Encode a tiny request", UPB, *ENCODE, "float32[1,4] raw", "Speed over upb", is_charted=True),
    Headline("Parse and read a large graph", UPB, *MESSAGES, "ONNX: parse and read every operation", is_charted=True),
    Headline("Read the same fields again", "protobuf-py", *JSON, "read them again"),
    Headline("Import onnx on our runtime", UPB, *INSTALL, "import", "Speed-up"),
]
