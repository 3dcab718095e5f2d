"""examples/openai_embeddings.py, with OpenAI's own client on loopback."""

import json
import runpy
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import openai
import pytest
import tensorwire as tw
import transformers

EXAMPLES = Path(__file__).parents[2] / "examples"
TEXTS = ["A cat sits on the mat.", "Zürich lies on a lake.", "Rain all week. " * 20]


@pytest.fixture(scope="module")
def example():
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(EXAMPLES)
        patch.setattr(tw, "Server", partial(tw.Server, port=0, token="secret"))
        example = runpy.run_path(str(EXAMPLES / "openai_embeddings.py"))
        with example["server"]:
            yield example


@pytest.fixture
def client(example):
    with openai.OpenAI(base_url=f"http://{example['server'].address}/v1", api_key="secret", max_retries=0) as client:
        yield client


def test_embeddings_in_both_encodings(example, client):
    expected = example["embed"]({"text": np.array(TEXTS, object)})["embedding"]
    tokens = transformers.AutoTokenizer.from_pretrained("Xenova/all-MiniLM-L6-v2")(TEXTS)["input_ids"]
    # Given no format, the client asks for base64.
    for options in ({}, {"encoding_format": "float"}):
        reply = client.embeddings.create(model="minilm", input=TEXTS, **options)
        np.testing.assert_allclose([each.embedding for each in reply.data], expected, atol=1e-5)
        assert ([each.index for each in reply.data], reply.usage.total_tokens) == ([0, 1, 2], sum(map(len, tokens)))
    with ThreadPoolExecutor(6) as pool:
        replies = pool.map(lambda text: client.embeddings.create(model="minilm", input=text), TEXTS * 4)
        np.testing.assert_allclose([reply.data[0].embedding for reply in replies], [*expected] * 4, atol=1e-5)


def test_the_list_of_models_and_the_clients_own_errors(client):
    assert [model.id for model in client.models.list()] == ["minilm"]
    with pytest.raises(openai.NotFoundError, match="use 'minilm'"):
        client.embeddings.create(model="other", input="a")
    for bad in ({"input": []}, {"input": [[1, 2]]}, {"input": "a", "dimensions": 8}):
        with pytest.raises(openai.BadRequestError, match=r"body\.(input|dimensions)"):
            client.embeddings.create(model="minilm", **bad)
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="wrong").models.list()


def test_rerank_agrees_with_transformers(example):
    query = "Which fruit is yellow?"
    documents = ["Trains leave hourly.", "A ripe banana is yellow.", "Plums are a purple fruit.", "Snow. " * 600]
    headers = {"authorization": "Bearer secret", "content-type": "application/json"}
    body = json.dumps({"query": query, "documents": documents, "top_n": 2}).encode()
    request = urllib.request.Request(f"http://{example['server'].address}/rerank", body, headers)
    with urllib.request.urlopen(request, timeout=120) as reply:
        results = json.load(reply)["results"]
    assert [result["index"] for result in results] == [1, 2]
    classify = transformers.pipeline("text-classification", example["RERANKER"])
    expected = [classify({"text": query, "text_pair": text}, function_to_apply="sigmoid") for text in documents[1:3]]
    assert [each["relevance_score"] for each in results] == pytest.approx([each["score"] for each in expected], 1e-3)
