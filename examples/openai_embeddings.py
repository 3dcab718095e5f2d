"""Serves OpenAI's `/v1/embeddings` and a `/rerank`: a FastAPI app in front of two batched models, on one port.

    pip install fastapi onnxruntime torch transformers
    tensorwire serve examples/openai_embeddings.py:server

    client = openai.OpenAI(base_url="http://localhost:8500/v1", api_key="unused")
    client.embeddings.create(model="minilm", input=["hello"])

    curl localhost:8500/rerank --json '{"query": "A fruit", "documents": ["A plum", "A train"], "top_n": 1}'

The models are downloaded from Hugging Face on first use. With `tw.Server(token=...)`, the token is the `api_key`.
"""

import base64
from typing import Annotated, Any, Literal

import numpy as np
import tensorwire as tw
import torch
from embeddings import embed, tokenizer
from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from numpy.typing import NDArray
from pydantic import BaseModel, Field
from transformers import AutoModelForSequenceClassification, AutoTokenizer

Arrays = dict[str, NDArray[Any]]
Texts = Annotated[list[str], Field(min_length=1, max_length=2048)]

RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
HTTP_STATUSES = {tw.StatusCode.INVALID_ARGUMENT: 400, tw.StatusCode.UNAVAILABLE: 503}


def embed_and_count(inputs: Arrays) -> Arrays:
    counts = [len(encoding.ids) for encoding in tokenizer.encode_batch(inputs["text"].tolist())]
    return embed(inputs) | {"tokens": np.array(counts)}


class Reranker:
    def __init__(self) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(RERANKER)
        self.network = AutoModelForSequenceClassification.from_pretrained(RERANKER)

    @torch.inference_mode()
    def __call__(self, inputs: Arrays) -> dict[str, torch.Tensor]:
        pairs = inputs["query"].tolist(), inputs["document"].tolist()
        tokens = self.tokenizer(*pairs, padding=True, truncation=True, return_tensors="pt")
        return {"score": self.network(**tokens).logits[:, 0].sigmoid()}


server = tw.Server()
server.add_model("minilm", embed_and_count, inputs={"text": (str, [None])}, max_batch_size=64)
server.add_model("reranker", Reranker, inputs={"query": (str, [None]), "document": (str, [None])}, max_batch_size=32)

# The server has a /docs and an /openapi.json of its own.
app = FastAPI(docs_url="/v1/docs", openapi_url="/v1/openapi.json")
server.mount("/", app)


class EmbeddingRequest(BaseModel):
    model: str
    input: str | Texts
    encoding_format: Literal["float", "base64"] = "float"
    # This model was not trained to be shortened.
    dimensions: Literal[384] | None = None


class RerankRequest(BaseModel):
    query: str
    documents: Texts
    top_n: int | None = Field(None, ge=1)


@app.get("/v1/models")
async def models() -> dict[str, Any]:
    return {"object": "list", "data": [{"id": "minilm", "object": "model", "created": 0, "owned_by": "tensorwire"}]}


@app.post("/v1/embeddings")
async def embeddings(request: EmbeddingRequest) -> JSONResponse:
    if request.model != "minilm":
        return error(404, f"there is no embedding model {request.model!r}; use 'minilm'")
    texts = [request.input] if isinstance(request.input, str) else request.input
    outputs = await server.predict_async({"text": texts}, model="minilm")
    if request.encoding_format == "base64":
        vectors = [base64.b64encode(row.astype("<f4")).decode() for row in outputs["embedding"]]
    else:
        vectors = outputs["embedding"].tolist()
    data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(vectors)]
    usage = dict.fromkeys(["prompt_tokens", "total_tokens"], int(outputs["tokens"].sum()))
    return JSONResponse({"object": "list", "model": request.model, "data": data, "usage": usage})


@app.post("/rerank")
async def rerank(request: RerankRequest) -> dict[str, Any]:
    pairs = {"query": [request.query] * len(request.documents), "document": request.documents}
    scores = (await server.predict_async(pairs, model="reranker"))["score"]
    best = np.argsort(-scores, kind="stable")[: request.top_n]
    return {"results": [{"index": int(index), "relevance_score": float(scores[index])} for index in best]}


def error(status: int, message: str) -> JSONResponse:
    kind = "invalid_request_error" if status < 500 else "server_error"
    return JSONResponse({"error": {"message": message, "type": kind, "param": None, "code": None}}, status)


@app.exception_handler(tw.RpcError)
async def model_failed(request: Request, failure: tw.RpcError) -> JSONResponse:
    return error(HTTP_STATUSES.get(failure.code, 500), failure.message)


@app.exception_handler(RequestValidationError)
async def bad_request(request: Request, failure: RequestValidationError) -> JSONResponse:
    return error(400, "; ".join(f"{'.'.join(map(str, each['loc']))}: {each['msg']}" for each in failure.errors()[:3]))


if __name__ == "__main__":
    server.run()
