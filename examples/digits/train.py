"""Trains the example, and writes its weights and samples. Needs scikit-learn, which ships the data."""

from pathlib import Path

import numpy as np
import torch
from digits import Digits
from PIL import Image
from safetensors.torch import save_file
from sklearn.datasets import load_digits

HERE = Path(__file__).parent
HELD_OUT, SAMPLES = 300, 30


def main() -> None:
    torch.manual_seed(0)
    data = load_digits()
    pixels = np.rint(data.images * 255 / 16).astype(np.uint8)
    images, targets = (torch.tensor(pixels)[:, None] / 255 - 0.3) / 0.4, torch.tensor(data.target)
    model = Digits()
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3, weight_decay=0.05)
    for _ in range(25):
        for batch in torch.randperm(len(images) - HELD_OUT).split(64):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(images[batch]), targets[batch]).backward()
            optimizer.step()
    right = model.eval()(images[-HELD_OUT:]).argmax(1) == targets[-HELD_OUT:]
    print(f"{right.float().mean():.1%} right on {HELD_OUT} held-out digits")
    save_file(model.state_dict(), HERE / "digits.safetensors")
    (HERE / "samples").mkdir(exist_ok=True)
    for digit in range(10):
        for number, picture in enumerate(
            pixels[-HELD_OUT:][data.target[-HELD_OUT:] == digit][: SAMPLES // 10]
        ):
            Image.fromarray(picture).save(HERE / "samples" / f"{digit}_{number}.png")


if __name__ == "__main__":
    main()
