"""`app` is served by uvicorn, by Granian and by on_tensorwire.py."""

import orjson
from fastapi import FastAPI, Request, Response
from fastapi.responses import StreamingResponse
from function import decode, encode, model
from pydantic import BaseModel

app = FastAPI(openapi_url=None)


class Item(BaseModel):
    name: str
    count: int


@app.post("/predict")
async def predict(request: Request) -> Response:
    return Response(encode(model(decode(orjson.loads(await request.body())))), media_type="application/json")


@app.post("/item")
async def item(item: Item) -> Item:
    return item


@app.post("/sync")
def sync(item: Item) -> Item:
    return item


@app.post("/events")
async def events() -> StreamingResponse:
    async def count():
        for number in range(100):
            yield f"data: {number}\n\n"

    return StreamingResponse(count(), media_type="text/event-stream")


@app.post("/upload")
async def upload(request: Request) -> int:
    return len(await request.body())


@app.get("/health")
async def health() -> None:
    pass
