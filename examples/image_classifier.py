"""Labels pictures with timm's ResNet-18. Try: curl localhost:8500/models/classify --data-binary @cat.jpg"""

import io

import tensorwire as tw
import timm
from PIL import Image, ImageOps
from torchvision.transforms.functional import normalize

resnet = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
mean, std = resnet.pretrained_cfg["mean"], resnet.pretrained_cfg["std"]
labels = timm.data.ImageNetInfo().label_descriptions()


def decode(inputs):
    try:
        images = [Image.open(io.BytesIO(data), formats=["JPEG", "PNG"]).convert("RGB") for data in inputs["image"]]
    except (OSError, Image.DecompressionBombError):
        raise tw.RpcError(tw.StatusCode.INVALID_ARGUMENT, "image must be a JPEG or PNG file") from None
    return {"pixels": [ImageOps.fit(image, (224, 224), bleed=0.025) for image in images]}


def network(pixels):
    return resnet(normalize(pixels.permute(0, 3, 1, 2) / 255, mean, std)).softmax(1).max(1)


async def classify(inputs):
    pixels = await server.predict_async(inputs, model="decode")
    best = await server.predict_async(pixels, model="resnet")
    return {"label": [labels[index] for index in best["index"]], "score": best["score"]}


server = tw.Server()
server.add_model("decode", decode, inputs={"image": (bytes, [None])}, workers=2)
server.add_model("resnet", tw.torch_model(network, outputs=["score", "index"]), max_batch_size=8)
server.add_model("classify", classify, inputs={"image": (bytes, [None])})
if __name__ == "__main__":
    server.run()
