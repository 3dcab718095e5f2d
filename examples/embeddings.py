"""Serves sentence embeddings from Xenova/all-MiniLM-L6-v2, which is downloaded from Hugging Face on first use.

    pip install onnxruntime huggingface_hub tokenizers
    python examples/embeddings.py 8500

The model "minilm" takes `text`, a list of strings, and gives `embedding`, one unit vector for each.
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import onnxruntime
import tensorwire as tw
import tokenizers
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray

REPOSITORY = "Xenova/all-MiniLM-L6-v2"
WIDTH = 384
MAX_TOKENS = 256
# Starting the model takes about as long as this many tokens, so it pays to pad by fewer.
TOKENS_THAT_A_RUN_COSTS = 16

tokenizer = tokenizers.Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json"))
if tokenizers.__version__.startswith("0."):  # The version that transformers pins.
    tokenizer.no_padding()
    tokenizer.enable_truncation(MAX_TOKENS)
else:
    tokenizer.padding, tokenizer.truncation = None, tokenizers.Truncation(MAX_TOKENS)
    tokenizer = tokenizer.compile()
session = onnxruntime.InferenceSession(hf_hub_download(REPOSITORY, "onnx/model.onnx"))


def embed(inputs: dict[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
    texts = inputs["text"].tolist()
    tokens = [encoding.ids for encoding in tokenizer.encode_batch(texts)]
    embeddings = np.empty((len(texts), WIDTH), np.float32)
    for rows in like_lengths([len(ids) for ids in tokens]):
        embeddings[rows] = embed_tokens([tokens[row] for row in rows])
    return {"embedding": embeddings}


embed.inputs = {"text": (str, [None])}
embed.outputs = {"embedding": ("float32", [None, WIDTH])}


def like_lengths(lengths: list[int]) -> Iterator[list[int]]:
    """Group the rows, since one long text would make a whole batch as long as itself."""
    group: list[int] = []
    for row in sorted(range(len(lengths)), key=lengths.__getitem__):
        if group and (lengths[row] - lengths[group[-1]]) * len(group) > TOKENS_THAT_A_RUN_COSTS:
            yield group
            group = []
        group.append(row)
    if group:
        yield group


def embed_tokens(tokens: list[list[int]]) -> NDArray[Any]:
    ids, mask = np.zeros((2, len(tokens), max(map(len, tokens))), np.int64)
    for row, some in enumerate(tokens):
        ids[row, : len(some)], mask[row, : len(some)] = some, 1
    (states,) = session.run(None, {"input_ids": ids, "attention_mask": mask, "token_type_ids": np.zeros_like(ids)})
    sums = (states * mask[..., None].astype(np.float32)).sum(axis=1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True)


if __name__ == "__main__":
    server = tw.Server(port=int(sys.argv[1]) if sys.argv[1:] else 8500)
    server.add_model("minilm", embed, max_batch_size=64)
    server.start()
    print(f"serving minilm on {server.address}", flush=True)
    server.run()
