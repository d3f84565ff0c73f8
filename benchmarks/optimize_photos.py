"""Photos as the ImageNet models of `optimize.py` take them."""

from pathlib import Path

import numpy as np
from PIL import Image

MEAN = np.array([0.485, 0.456, 0.406], np.float32)
STD = np.array([0.229, 0.224, 0.225], np.float32)
SIDE = 224


def crop(path: Path, shift: float = 0.5, mirror: bool = False) -> np.ndarray:
    """A 1xHxWx3 uint8 crop of a photo, `shift` of the way along its diagonal."""
    pixels = np.asarray(Image.open(path).convert("RGB"))
    top, left = (round((extent - SIDE) * shift) for extent in pixels.shape[:2])
    window = pixels[top : top + SIDE, left : left + SIDE]
    return np.ascontiguousarray(window[None, :, ::-1] if mirror else window[None])


def normalized(pixels: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(((pixels / np.float32(255) - MEAN) / STD).transpose(0, 3, 1, 2))
