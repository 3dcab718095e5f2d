import tensorwire as tw
from function import PORT, model
from on_fastapi import app

server = tw.Server(port=PORT)
server.add_model("m", lambda inputs: {"y": model(inputs["x"])}, inputs={"x": ("float32", [None, None])})
server.mount("/", app)
server.run()
