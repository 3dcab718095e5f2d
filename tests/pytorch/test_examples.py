"""The examples on their real models, the manual's pages, and models from transformers."""

import io
import json
import runpy
import subprocess
import sys
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import tensorwire as tw
import timm
import torch
import transformers
from PIL import Image
from snippets import needs_torch, run_page

ROOT = Path(__file__).parents[2]
PAGES = [page for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")) if needs_torch(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_snippets_run(page, tmp_path):
    run_page(page, tmp_path)


def jpegs():
    y, x = np.mgrid[:360, :480]
    distance, angle = np.hypot(x - 240, y - 180), np.arctan2(y - 180, x - 240)
    for pattern in [(distance / 16 + angle / np.pi) % 2 > 1, (x // 40 + y // 40) % 2 > 0, distance < 120]:
        Image.fromarray(np.where(pattern[..., None], np.uint8([250, 140, 20]), np.uint8(30))).save(
            file := io.BytesIO(), "JPEG"
        )
        yield file.getvalue()


def test_the_image_classifier_agrees_with_timm(monkeypatch):
    def post(body):
        with urllib.request.urlopen(f"http://{server.address}/models/classify", body, timeout=120) as reply:
            return json.load(reply)

    path, pictures = ROOT / "examples/image_classifier.py", list(jpegs())
    assert len(path.read_text().splitlines()) < 40
    monkeypatch.setattr(tw, "Server", partial(tw.Server, port=0))
    example = runpy.run_path(str(path))
    with example["server"] as server, ThreadPoolExecutor(6) as pool:
        replies = list(pool.map(post, pictures * 2))
        with pytest.raises(urllib.error.HTTPError, match="400") as refusal:
            post(pictures[0][:900])
        assert b"must be a JPEG" in refusal.value.read()

    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(example["resnet"]))
    batch = torch.stack([transform(Image.open(io.BytesIO(picture))) for picture in pictures * 2])
    scores, classes = example["resnet"](batch).detach().softmax(1).max(1)
    assert len(set(classes.tolist())) == len(pictures)
    assert [reply["label"] for reply in replies] == [[example["labels"][index]] for index in classes]
    np.testing.assert_allclose([reply["score"][0] for reply in replies], scores, atol=0.05)


def test_the_embeddings_example_runs_beside_transformers(serve, connect):
    example, texts = runpy.run_path(str(ROOT / "examples/embeddings.py")), ["A cat.", "Rain all week. " * 100]
    tokenizer = transformers.AutoTokenizer.from_pretrained(example["REPOSITORY"])
    embeddings = connect(serve(example["embed"])).predict({"text": texts})["embedding"]
    for text, embedding in zip(texts, embeddings, strict=True):
        tokens = tokenizer([text], truncation=True, max_length=256, return_tensors="np")
        mean = example["session"].run(None, dict(tokens))[0].mean(axis=(0, 1))
        np.testing.assert_allclose(embedding, mean / np.linalg.norm(mean), atol=1e-5)


@pytest.fixture(scope="module")
def bert():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    model = transformers.BertModel(transformers.BertConfig(vocab_size=10, **sizes)).eval()
    tokens = {"attention_mask": torch.tensor([[1, 1, 1], [1, 1, 0]]), "input_ids": torch.tensor([[1, 2, 3], [4, 5, 0]])}
    return model, tokens, model(**tokens).pooler_output.detach()


@pytest.mark.parametrize("outputs", [None, ["pooler_output"], ["states", "pooled"]])
def test_a_model_output_comes_back_by_name_or_in_order(serve, connect, bert, outputs):
    model, tokens, pooled = bert
    reply = connect(serve(tw.torch_model(model, inputs=outputs and list(tokens), outputs=outputs))).predict(tokens)
    assert list(reply) == (outputs or ["last_hidden_state", "pooler_output"])
    np.testing.assert_allclose([*reply.values()][-1], pooled, atol=1e-5)


def test_an_exported_transformer_is_served_without_transformers(bert, tmp_path):
    model, tokens, pooled = bert
    shapes = dict.fromkeys(tokens, (torch.export.Dim("batch"), torch.export.Dim("length", max=512)))
    torch.export.save(torch.export.export(model, (), tokens, dynamic_shapes=shapes), tmp_path / "model.pt2")
    program = """
import sys, tensorwire as tw
sys.modules["transformers"] = None
print(tw.load_model(".")({"input_ids": [[4, 5]], "attention_mask": [[1, 1]]})["pooler_output"].tolist())
"""
    printed = subprocess.check_output([sys.executable, "-c", program], cwd=tmp_path)
    np.testing.assert_allclose(json.loads(printed), pooled[1:], atol=1e-5)
