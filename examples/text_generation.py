"""Streams text from distilbert/distilgpt2, which is downloaded from Hugging Face on first use and runs on numpy.

    pip install huggingface_hub safetensors 'tokenizers>=1'
    python examples/text_generation.py 8500
    curl -N localhost:8500/v2/models/gpt2/generate_stream -d '{"text_input": "Once upon a time", "max_tokens": 40}'

Each reply has `text_output`, the next piece of the text. The parameter `temperature` is 0 by default.
"""

import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorwire as tw
from huggingface_hub import hf_hub_download
from numpy.typing import NDArray
from safetensors.numpy import load_file
from tokenizers import Tokenizer

REPOSITORY = "distilbert/distilgpt2"
LAYERS, HEADS, WIDTH, POSITIONS, END_OF_TEXT = 6, 12, 768, 1024, 50256

Array = NDArray[Any]

tokenizer = Tokenizer.from_file(hf_hub_download(REPOSITORY, "tokenizer.json")).compile()
stored = load_file(hf_hub_download(REPOSITORY, "model.safetensors"))
weights = {name.removeprefix("transformer."): array for name, array in stored.items()}


def linear(x: Array, name: str) -> Array:
    return x @ weights[f"{name}.weight"] + weights[f"{name}.bias"]


def normalized(x: Array, name: str) -> Array:
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def next_logits(tokens: list[int], start: int, memory: Array) -> Array:
    """Run the tokens from position `start` on. `memory` keeps each layer's keys and values."""
    end = start + len(tokens)
    x = weights["wte.weight"][tokens] + weights["wpe.weight"][start:end]
    future = np.triu(np.full((len(tokens), end), -np.inf, np.float32), start + 1)
    for layer, (keys, values) in enumerate(memory):
        block = f"h.{layer}"
        heads = linear(normalized(x, f"{block}.ln_1"), f"{block}.attn.c_attn").reshape(len(x), 3, HEADS, -1)
        queries, keys[:, start:end], values[:, start:end] = heads.transpose(1, 2, 0, 3)
        scores = queries @ keys[:, :end].swapaxes(1, 2) / (WIDTH / HEADS) ** 0.5 + future
        attention = np.exp(scores - scores.max(-1, keepdims=True))
        attended = attention / attention.sum(-1, keepdims=True) @ values[:, :end]
        x = x + linear(attended.swapaxes(0, 1).reshape(x.shape), f"{block}.attn.c_proj")
        wide = linear(normalized(x, f"{block}.ln_2"), f"{block}.mlp.c_fc")
        gelu = wide / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (wide + 0.044715 * wide**3)))
        x = x + linear(gelu, f"{block}.mlp.c_proj")
    return weights["wte.weight"] @ normalized(x[-1], "ln_f")


def generate(inputs: dict[str, Array], call: tw.Call) -> Iterator[dict[str, list[str]]]:
    try:
        tokens = list(tokenizer.encode(inputs["text_input"][0]).ids) or [END_OF_TEXT]
        count, temperature = int(call.parameters.get("max_tokens", 20)), float(call.parameters.get("temperature", 0))
    except (TypeError, ValueError) as error:
        raise tw.RpcError("INVALID_ARGUMENT", str(error)) from None
    if not 0 <= count <= POSITIONS - len(tokens):
        raise tw.RpcError("INVALID_ARGUMENT", f"the text and max_tokens may have {POSITIONS} tokens together")
    memory = np.empty((LAYERS, 2, HEADS, len(tokens) + count, WIDTH // HEADS), np.float32)
    text, random, position = tokenizer.decode_stream(), np.random.default_rng(), 0
    for _ in range(count):
        logits = next_logits(tokens, position, memory)
        position += len(tokens)
        tokens = [int(np.argmax(logits + temperature * random.gumbel(size=len(logits))))]
        if tokens == [END_OF_TEXT]:
            return
        if piece := text.step(tokens[0]):
            yield {"text_output": [piece]}


if __name__ == "__main__":
    server = tw.Server(port=int(sys.argv[1]) if sys.argv[1:] else 8500)
    server.add_model("gpt2", generate, inputs={"text_input": (str, [1])}, outputs={"text_output": (str, [1])})
    server.start()
    print(f"serving gpt2 on {server.address}", flush=True)
    server.run()
