"""Photos as people save them, to the pixels that a bundle takes. Imports no framework."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from mobilepack.core.errors import MobilepackError
from mobilepack.core.recipe import ImageRecipe
from mobilepack.core.signature import Array

SUFFIXES = frozenset(
    {
        ".avif",
        ".bmp",
        ".gif",
        ".heic",
        ".heif",
        ".jfif",
        ".jpeg",
        ".jpg",
        ".pgm",
        ".png",
        ".ppm",
        ".tif",
        ".tiff",
        ".webp",
    }
)
MAX_PIXELS = 210_000_000  # the largest phone cameras take 200 million
MAX_ASPECT = 100
Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS or 0, MAX_PIXELS)


def decode(path: Path) -> Image.Image:
    """The upright, 8-bit RGB photo. Alpha is dropped, as the model zoos' loaders drop it."""
    try:
        with Image.open(path) as stored:
            if stored.width * stored.height > MAX_PIXELS or max(stored.size) > MAX_ASPECT * min(stored.size):
                raise Image.DecompressionBombError(f"it is {stored.width} x {stored.height}")
            photo = ImageOps.exif_transpose(stored)
    except Image.DecompressionBombError as error:
        raise MobilepackError(
            f"{path} is past the limit of {MAX_PIXELS:,} pixels or {MAX_ASPECT} to 1 ({error}). Scale or crop it."
        ) from None
    except (OSError, SyntaxError, ValueError) as error:
        step = "Export it as JPEG." if path.suffix.lower() in (".heic", ".heif") else "Replace or remove it."
        raise MobilepackError(f"{path} cannot be read as a photo ({error}). {step}") from None
    if photo.mode.startswith("I"):  # 16-bit grey, which Pillow would clip at 255
        photo = Image.fromarray(np.rint(np.asarray(photo) / 257).clip(0, 255).astype(np.uint8))
    return photo.convert("RGBA" if photo.mode == "P" else "RGB").convert("RGB")


def placement(width: int, height: int, recipe: ImageRecipe) -> tuple[int, int, int, int]:
    """The size that a photo is scaled to, and where its top left corner then lies in the model's input.

    For `crop` this is the arithmetic of torchvision's Resize and CenterCrop, halves rounding to even.
    """
    tall, wide = recipe.size
    if recipe.fit == "stretch":
        return wide, tall, 0, 0
    if recipe.fit == "crop" and recipe.resize:
        short = min(width, height)
        scaled = width * recipe.resize // short, height * recipe.resize // short
    elif (wide * height >= tall * width) == (recipe.fit == "crop"):
        scaled = wide, max(1, height * wide // width)
    else:
        scaled = max(1, width * tall // height), tall
    if recipe.fit == "crop":
        return *scaled, -round((scaled[0] - wide) / 2), -round((scaled[1] - tall) / 2)
    return *scaled, (wide - scaled[0]) // 2, (tall - scaled[1]) // 2


def fit(photo: Image.Image, recipe: ImageRecipe) -> Array:
    """The pixels that the bundle takes: uint8, 1 x height x width x 3."""
    width, height, left, top = placement(*photo.size, recipe)
    canvas = Image.new("RGB", recipe.size[::-1], (recipe.fill,) * 3)
    kind = Image.Resampling[recipe.interpolation.upper()]
    # Across first, then down, as the generated code does. Left to itself Pillow picks the order, and rounds apart.
    canvas.paste(photo.resize((width, photo.height), kind).resize((width, height), kind), (left, top))
    return np.array(canvas)[None]


def read_pixels(path: Path, recipe: ImageRecipe) -> Array:
    return fit(decode(path), recipe)
