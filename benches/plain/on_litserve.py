import litserve
from fastapi import Response
from function import MAX_BATCH_SIZE, PORT, WORKERS, decode, encode, run


class Model(litserve.LitAPI):
    def decode_request(self, request):
        return decode(request)

    def batch(self, inputs):
        return inputs

    def predict(self, x):
        return run(x)

    def encode_response(self, output):
        return Response(encode(output), media_type="application/json")


if __name__ == "__main__":
    api = Model(max_batch_size=MAX_BATCH_SIZE, batch_timeout=0.001 if MAX_BATCH_SIZE > 1 else 0)
    server = litserve.LitServer(api, "cpu", workers_per_device=WORKERS, fast_queue=True)
    server.run("127.0.0.1", PORT, num_api_servers=1, log_level="error", generate_client_file=False)
