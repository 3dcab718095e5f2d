"""Serves sentence embeddings from Xenova/all-MiniLM-L6-v2, which is downloaded from Hugging Face on first use.

    pip install onnxruntime huggingface_hub 'tokenizers>=1'
    python examples/embeddings.py 8500

The model "minilm" takes `text`, a list of strings, and gives `embedding`, one unit vector for each.
"""

import sys
from typing import Any

import numpy as np
import onnxruntime
import tensorwire as tw
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from tokenizers import Padding, Tokenizer, Truncation

REPOSITORY = "Xenova/all-MiniLM-L6-v2"

tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
session = onnxruntime.InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"))


def embed(inputs: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    try:
        texts = [text.decode() for text in inputs["text"]]
    except UnicodeDecodeError as error:
        raise tw.RpcError("INVALID_ARGUMENT", f"text must be UTF-8: {error}") from None
    if not texts:
        return {"embedding": np.zeros((0, 384), np.float32)}
    encodings = tokenizer.encode_batch(texts, padding=Padding(), truncation=Truncation(256))
    ids = np.array([encoding.ids for encoding in encodings], np.int64)
    mask = np.array([encoding.attention_mask for encoding in encodings], np.int64)
    (states,) = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
    sums = (states * mask[..., None].astype(np.float32)).sum(axis=1)
    return {"embedding": sums / np.linalg.norm(sums, axis=1, keepdims=True)}


if __name__ == "__main__":
    server = tw.Server(port=int(sys.argv[1]) if sys.argv[1:] else 8500)
    inputs, outputs = {"text": (str, [None])}, {"embedding": ("float32", [None, 384])}
    server.add_model("minilm", embed, inputs=inputs, outputs=outputs, max_batch_size=64)
    server.start()
    print(f"serving minilm on {server.address}", flush=True)
    server.run()
