"""Labels a photograph with ResNet-18, written as ordinary MindSpore Cells and run in GRAPH_MODE.

    pip install ".[examples]"
    python examples/classify.py photo.jpg

The weights (47 MB) and the class names are downloaded from Hugging Face once.
"""

import argparse
import json
import sys
import time
from pathlib import Path

import numpy as np
from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps
from safetensors.numpy import load_file

import mindspore as ms
from mindspore import Tensor, nn

WEIGHTS = "timm/resnet18.a1_in1k"
CLASS_NAMES = "microsoft/resnet-50"  # timm's repository has none, and this one lists ImageNet's in the same order


def conv(inputs, outputs, size, stride=1):
    return nn.Conv2d(inputs, outputs, size, stride, pad_mode="pad", padding=size // 2)


class Block(nn.Cell):
    def __init__(self, inputs, outputs, stride=1):
        super().__init__()
        self.conv1, self.bn1 = conv(inputs, outputs, 3, stride), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = conv(outputs, outputs, 3), nn.BatchNorm2d(outputs)
        self.relu = nn.ReLU()
        self.downsample = None
        if stride > 1:
            self.downsample = nn.SequentialCell(conv(inputs, outputs, 1, stride), nn.BatchNorm2d(outputs))

    def construct(self, x):
        y = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        return self.relu(y + (x if self.downsample is None else self.downsample(x)))


class ResNet18(nn.Cell):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1, self.relu = conv(3, 64, 7, 2), nn.BatchNorm2d(64), nn.ReLU()
        self.pool = nn.MaxPool2d(3, 2, pad_mode="pad", padding=1)
        self.layer1 = nn.SequentialCell(Block(64, 64), Block(64, 64))
        self.layer2 = nn.SequentialCell(Block(64, 128, 2), Block(128, 128))
        self.layer3 = nn.SequentialCell(Block(128, 256, 2), Block(256, 256))
        self.layer4 = nn.SequentialCell(Block(256, 512, 2), Block(512, 512))
        self.fc = nn.Dense(512, 1000)

    def construct(self, image):
        x = self.pool(self.relu(self.bn1(self.conv1(image))))
        x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
        return self.fc(x.mean((2, 3)))


def pretrained():
    net, weights = ResNet18(), load_file(hf_hub_download(WEIGHTS, "model.safetensors"))
    stored_as = {"gamma": "weight", "beta": "bias", "moving_mean": "running_mean", "moving_variance": "running_var"}
    for path, parameter in net.parameters_and_names():
        layer, _, name = path.rpartition(".")
        parameter.set_data(Tensor(weights[f"{layer}.{stored_as.get(name, name)}"]))
    return net.set_train(False)


def read_config(repository):
    return json.loads(Path(hf_hub_download(repository, "config.json")).read_bytes())


def as_input(photo, recipe):
    """Scaled, cropped about the centre and normalized, as the weights' own recipe says."""
    side = recipe["input_size"][-1]
    scaled = int(side / recipe["crop_pct"])
    pixels = np.asarray(ImageOps.fit(photo, (scaled, scaled), Image.Resampling.BICUBIC)) / 255
    margin = (scaled - side) // 2
    pixels = (pixels[margin : margin + side, margin : margin + side] - recipe["mean"]) / recipe["std"]
    return Tensor(pixels.transpose(2, 0, 1)[None], ms.float32)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photo")
    path = parser.parse_args().photo
    try:
        photo = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
    except OSError as error:
        sys.exit(f"Cannot read {path} as a picture: {error.strerror or error}")

    ms.set_context(mode=ms.GRAPH_MODE)
    net, image = pretrained(), as_input(photo, read_config(WEIGHTS)["pretrained_cfg"])
    seconds = []
    for _ in range(6):
        start = time.perf_counter()
        logits = net(image)
        seconds.append(time.perf_counter() - start)

    names, chances = read_config(CLASS_NAMES)["id2label"], nn.Softmax()(logits).asnumpy()[0]
    for number in np.argsort(-chances)[:5]:
        print(f"{chances[number]:6.1%}  {names[str(number)]}")
    print(f"{np.median(seconds[1:]) * 1e3:.1f} ms a call, after {seconds[0]:.1f} s for the first, which compiles")


if __name__ == "__main__":
    main()
