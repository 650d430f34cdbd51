"""Trains `digits.onnx`, and saves a digit that it never saw as `digit.png`.

    pip install torch onnx scikit-learn pillow
    python examples/digits/train.py

The data is "Optical Recognition of Handwritten Digits", collected and labelled by E. Alpaydin and
C. Kaynak (UCI Machine Learning Repository, CC BY 4.0), as scikit-learn ships it: 1,797 images of
8 x 8 pixels, bright on dark.
"""

from pathlib import Path

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_digits
from torch import nn

HERE = Path(__file__).parent
HELD_OUT = 360


def block(inputs: int, outputs: int, size: int, groups: int = 1) -> nn.Module:
    convolution = nn.Conv2d(inputs, outputs, size, padding=size // 2, groups=groups, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU())


class Digits(nn.Module):
    """A stem, a depthwise block with a skip connection, and a classifier."""

    def __init__(self) -> None:
        super().__init__()
        self.stem = block(1, 32, 3)
        self.mix = nn.Sequential(block(32, 32, 3, groups=32), block(32, 32, 1))
        self.head = nn.Sequential(
            nn.MaxPool2d(2),
            block(32, 64, 3),
            nn.AdaptiveAvgPool2d(1),
            nn.Flatten(),
            nn.Linear(64, 10),
        )

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        features = self.stem(image)
        return self.head(features + self.mix(features))


def main() -> None:
    torch.manual_seed(0)
    data = load_digits()
    images = torch.tensor(data.images / 16, dtype=torch.float32).unsqueeze(1)
    labels = torch.tensor(data.target)
    model = Digits()
    optimizer = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    batches = [b for _ in range(20) for b in torch.randperm(len(images) - HELD_OUT).split(64)]
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=len(batches))
    for batch in batches:
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(images[batch]), labels[batch]).backward()
        optimizer.step()
        schedule.step()

    model.eval()
    right = model(images[-HELD_OUT:]).argmax(1) == labels[-HELD_OUT:]
    print(f"held-out accuracy {right.float().mean():.3f}; digit.png is a {labels[-HELD_OUT]}")
    Image.fromarray(np.rint(data.images[-HELD_OUT] / 16 * 255).astype(np.uint8)).save(
        HERE / "digit.png"
    )
    torch.onnx.export(
        nn.Sequential(model, nn.Softmax(1)).eval(),
        (images[:1],),
        HERE / "digits.onnx",
        input_names=["image"],
        output_names=["probabilities"],
        dynamic_axes={"image": {0: "batch"}, "probabilities": {0: "batch"}},
        dynamo=False,
    )


if __name__ == "__main__":
    main()
