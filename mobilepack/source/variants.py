"""Made-up inputs, written to flush out values, branches, lengths and shapes that a capture has frozen."""

import math
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from mobilepack.core.signature import Array, Tensors, TensorSpec

KINDS = ("other values", "signs flipped", "larger values", "small values")
_GAINS = {"signs flipped": -1.0, "larger values": 4.0, "small values": 0.05}


def shape_at(spec: TensorSpec, sizes: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(sizes[size] if isinstance(size, str) else size for size in spec.shape)


def sizes_of(specs: Sequence[TensorSpec], inputs: Tensors) -> dict[str, int]:
    return {
        axis: size
        for spec in specs
        for axis, size in zip(spec.shape, inputs[spec.name].shape, strict=True)
        if isinstance(axis, str)
    }


def from_nothing(
    specs: Sequence[TensorSpec], sizes: Mapping[str, int], vocabularies: Sequence[int]
) -> Iterator[Tensors]:
    """Guesses at a first input, for the model to accept or refuse. Ids stay inside its embedding tables."""
    for limit in (*sorted(set(vocabularies), reverse=True), 10, 2):
        random = np.random.default_rng(0)
        shapes = {spec.name: shape_at(spec, sizes) for spec in specs}
        steps = min((shape[1] for shape in shapes.values() if len(shape) > 1), default=limit - 1)
        inputs = {}
        for spec in specs:
            shape, kind = shapes[spec.name], np.dtype(spec.dtype).kind
            if spec.role == "pixels":
                values = _picture(shape, random)
            elif kind == "f":
                values = random.standard_normal(shape)
            elif kind == "b" or "mask" in spec.name:
                values = np.ones(shape)
            elif "type" in spec.name or "segment" in spec.name:
                values = np.zeros(shape)
            elif len(shape) < 2 and len(specs) > 1 and ("len" in spec.name or math.prod(shape) == 1):
                values = np.full(shape, steps if "len" in spec.name else min(steps, limit - 1))
            else:
                values = random.integers(0, 256 if kind == "u" and not vocabularies else limit, shape)
            inputs[spec.name] = np.asarray(values).astype(spec.dtype)
        yield inputs


def vary(
    specs: Sequence[TensorSpec], base: Tensors, sizes: Mapping[str, int], kind: str, seed: int
) -> Iterator[Tensors]:
    """Inputs like `base` at these sizes: first with everything changed, then with the integers left alone."""
    shrink = min([1.0, *(sizes[axis] / size for axis, size in sizes_of(specs, base).items())])
    for bold in (True, False):
        random = np.random.default_rng(seed)
        inputs = {}
        for spec in specs:
            values = base[spec.name]
            for axis, size in enumerate(shape_at(spec, sizes)):
                values = values.take(np.arange(size) % values.shape[axis], axis)
            if spec.role == "pixels":
                changed = _vary_pixels(values, kind, random)
            elif values.dtype.kind == "f":
                changed = _vary_floats(values, kind, random)
            elif values.ndim < 2 and values.size <= 64 and values.dtype.kind != "b" and values.min() > 1:
                # Perhaps lengths: never longer than they were, nor than a shortened axis.
                share = random.uniform(0.3, 0.9) if bold and kind != "larger values" else 1
                changed = np.maximum(1, values * shrink * share) if values.size == 1 or bold else values
            else:
                changed = _vary_integers(values, kind, random) if bold else values
            inputs[spec.name] = np.asarray(changed).astype(spec.dtype)
        yield inputs


def _picture(shape: tuple[int, ...], random: np.random.Generator) -> Array:
    """Coloured blocks with some noise: closer to a photo than noise alone."""
    _, height, width, _ = shape
    blocks = random.uniform(0, 255, (1, 6, 6, 3))
    picture = blocks[:, np.arange(height) * 6 // height][:, :, np.arange(width) * 6 // width]
    return np.clip(picture + random.normal(0, 12, shape), 0, 255)


def _vary_pixels(pixels: Array, kind: str, random: np.random.Generator) -> Array:
    if kind == "signs flipped":
        return 255 - pixels[:, ::-1]
    if kind == "larger values":
        return np.clip(pixels[:, :, ::-1] * 2.0 + 64, 0, 255)
    return pixels // 6 if kind == "small values" else _picture(pixels.shape, random)


def _vary_floats(values: Array, kind: str, random: np.random.Generator) -> Array:
    if kind in _GAINS:
        return values * _GAINS[kind]
    if values.size > 1 and np.isin(values, (0, 1)).all():
        return _vary_integers(values, kind, random)
    ordinary = np.nan_to_num(values.astype(np.float64)).clip(-1e30, 1e30)
    spread = ordinary.std() or abs(ordinary.mean()) / 2 or 1.0
    fresh = random.normal(ordinary.mean(), spread, values.shape)
    return np.abs(fresh) if ordinary.min() >= 0 else fresh


def _vary_integers(values: Array, kind: str, random: np.random.Generator) -> Array:
    low, high = int(values.min()), int(values.max())
    if low < 0 or high > 1:
        return random.integers(low, high + 1, values.shape)
    if values.size == 1:
        return values if values.ndim > 1 or kind == "larger values" else np.logical_not(values)
    if high == 0 and kind != "signs flipped":
        return values
    # A mask with a padded tail: models skip work when a mask is all ones, and a trace freezes that.
    length = values.shape[-1]
    kept = random.integers(1, max(2, length), (*values.shape[:-1], 1))
    return np.asarray((np.arange(length) < kept) == bool(values.flat[0]))
