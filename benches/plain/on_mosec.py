import mosec
import orjson
from function import MAX_BATCH_SIZE, WORKERS, decode, encode, run


class Model(mosec.Worker):
    def deserialize(self, data):
        return decode(orjson.loads(data))

    def forward(self, data):
        return run(data)

    def serialize(self, data):
        return encode(data)


if __name__ == "__main__":
    server = mosec.Server()
    server.append_worker(Model, num=WORKERS, max_batch_size=MAX_BATCH_SIZE, max_wait_time=1)
    server.run()
