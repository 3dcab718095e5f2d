"""`python on_litserve.py PORT`, with `NETWORKS` in the environment. LitServe has one stage, which also decodes."""

import base64
import os
import sys

import litserve
from steps import MAX_BATCH_SIZE, as_replies, decode, load_network


class Classifier(litserve.LitAPI):
    def setup(self, device):
        self.network = load_network()

    def decode_request(self, request):
        return decode(base64.b64decode(request["image"]))

    def predict(self, pixels):
        return as_replies(*self.network(pixels))


if __name__ == "__main__":
    # With no timeout, an idle worker would poll its queue without a pause.
    api = Classifier(max_batch_size=MAX_BATCH_SIZE, batch_timeout=0.005)
    server = litserve.LitServer(api, "cpu", workers_per_device=int(os.environ["NETWORKS"]), fast_queue=True)
    server.run("127.0.0.1", int(sys.argv[1]), num_api_servers=1, log_level="error", generate_client_file=False)
