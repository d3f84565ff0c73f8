"""Boxes and masks, drawn on the photo that they were found in."""

import colorsys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from mobilepack.core.errors import MobilepackError
from mobilepack.core.recipe import ImageRecipe
from mobilepack.core.signature import Array, Tensors
from mobilepack.report.predictions import Detection
from mobilepack.source.photos import placement


def onto_photo(
    detections: Sequence[Detection], size: tuple[int, int], recipe: ImageRecipe
) -> list[Detection]:
    """Move boxes from the model's input to the photo. Boxes that all lie in 0..1 or so are shares of the input."""
    width, height, left, top = placement(*size, recipe)
    boxes = np.array([detection.box for detection in detections])
    if np.abs(boxes).max() <= 2:
        boxes *= recipe.size[::-1] * 2
    boxes = (boxes - (left, top) * 2) * ((size[0] / width, size[1] / height) * 2)
    return [
        detection.model_copy(update={"box": tuple(box.tolist())})
        for detection, box in zip(detections, boxes.clip(0, size * 2), strict=True)
    ]


def draw(
    photo: Image.Image,
    recipe: ImageRecipe,
    outputs: Tensors,
    detections: Sequence[Detection] | None,
    path: Path,
) -> None:
    picture, maps = photo.copy(), [array for array in outputs.values() if array.ndim == 4]
    if detections is not None:
        stroke = max(1, min(photo.size) // 200)
        for found in detections:
            if maps and maps[0].shape[1] == 1 and found.row < len(maps[0]):
                _tint(picture, maps[0][found.row, 0] > 0.5, found.index, recipe)
            pen, (left, top, right, bottom) = ImageDraw.Draw(picture), found.box
            pen.rectangle(
                (left, top, max(left, right), max(top, bottom)), outline=_colour(found.index), width=stroke
            )
            caption = f"{found.label} {found.score:.0%}"
            pen.text(
                (left + 2 * stroke, top),
                caption,
                "white",
                font_size=8 + 4 * stroke,
                stroke_width=1,
                stroke_fill="black",
            )
    else:
        classes = _class_map(maps, outputs)
        for index in np.unique(classes[classes > 0]):
            _tint(picture, classes == index, int(index), recipe)
    try:
        picture.save(path)
    except ValueError:
        raise MobilepackError(f"--draw {path} is not a picture's name. End it in .png or .jpg.") from None


def _class_map(maps: Sequence[Array], outputs: Tensors) -> Array:
    if maps:
        scores = maps[0][0]
        classes: Array = (
            scores.argmax(0) if len(scores) > 1 else scores[0] > (0.5 if scores.min() >= 0 else 0)
        )
        return classes
    for array in outputs.values():
        if array.dtype.kind != "f" and array.squeeze().ndim == 2:
            return array.squeeze()
    raise MobilepackError("The model's outputs hold no boxes and no mask to draw. Leave out --draw.")


def _tint(picture: Image.Image, mask: Array, index: int, recipe: ImageRecipe) -> None:
    """`mask` covers the model's input, at any resolution."""
    width, height, left, top = placement(*picture.size, recipe)
    over_input = Image.fromarray(mask.astype(np.uint8) * 128).resize(recipe.size[::-1])
    picture.paste(
        _colour(index), mask=over_input.crop((left, top, left + width, top + height)).resize(picture.size)
    )


def _colour(index: int) -> tuple[int, ...]:
    return tuple(int(255 * part) for part in colorsys.hsv_to_rgb(index * 0.381966 % 1, 0.85, 1))
