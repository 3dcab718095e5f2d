"""The steps of examples/image_classifier.py, for the other servers. Only the network's processes import torch."""

import io

import numpy as np
from PIL import Image, ImageOps

MAX_BATCH_SIZE = 8


def decode(data):
    image = Image.open(io.BytesIO(data), formats=["JPEG", "PNG"]).convert("RGB")
    return np.array(ImageOps.fit(image, (224, 224), bleed=0.025))


def load_network():
    """A function from a batch of pixels to their labels and scores."""
    import timm
    import torch
    from torchvision.transforms.functional import normalize

    resnet = timm.create_model("hf_hub:timm/resnet18.a1_in1k", pretrained=True).eval()
    mean, std = resnet.pretrained_cfg["mean"], resnet.pretrained_cfg["std"]
    labels = timm.data.ImageNetInfo().label_descriptions()

    @torch.inference_mode()
    def network(pixels):
        batch = normalize(torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255, mean, std)
        scores, classes = resnet(batch).softmax(1).max(1)
        return [labels[index] for index in classes.tolist()], scores.numpy()

    return network


def as_replies(labels, scores):
    return [{"label": [label], "score": [score]} for label, score in zip(labels, scores.tolist(), strict=True)]
