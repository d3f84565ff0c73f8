"""The usual causes of a mismatch. Each is tested by making that very mistake on the host."""

from collections.abc import Callable, Iterator, Mapping
from itertools import permutations

import numpy as np

from mobilepack.core.errors import MobilepackError
from mobilepack.core.recipe import ImageRecipe
from mobilepack.core.results import LayerError
from mobilepack.core.signature import Array, Tensors
from mobilepack.parity.error import ordinary, relative_error

_FLOAT16_MAX = 65504
_FLOAT16_ERROR = 0.02
_IMAGENET_MEAN, _IMAGENET_STD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
_CLOSER = 20  # a mistake explains a mismatch if it leaves no more than this fraction of the error


def find_causes(
    inputs: Tensors,
    expected: Tensors,
    actual: Tensors,
    run: Callable[[Tensors], Tensors] | None = None,
    other_inputs: Mapping[str, Tensors] | None = None,
) -> list[str]:
    """Why `actual` is not `expected`, on one case. `run` is the model on the host.

    `other_inputs` are further mistakes to try, each as the inputs that it would give.
    """
    if set(expected) != set(actual):
        return []
    errors = {name: relative_error(array, actual[name]) for name, array in expected.items()}
    bar = min(max(errors.values()) / _CLOSER, 0.05)
    wrong = [name for name, error in errors.items() if error > bar]
    causes = list(_output_causes({name: expected[name] for name in wrong}, actual, bar))
    if run and not causes:
        for cause, mistaken in (*(other_inputs or {}).items(), *_input_mistakes(inputs)):
            try:
                outputs = run(mistaken)
            except MobilepackError:
                continue
            if all(relative_error(outputs[name], actual[name]) <= bar for name in wrong):
                return [cause]
    if not causes and max(errors.values()) < _FLOAT16_ERROR:
        causes.append(
            "rounding, perhaps: the error is of the size that float16 arithmetic gives. Run in float32, or build with "
            "a wider --tolerance if that is good enough."
        )
    return causes


def input_causes(expected: Tensors, actual: Tensors, other_inputs: Mapping[str, Tensors]) -> list[str]:
    """Why the inputs that an app fed to its model are not those of the case."""

    def distance(inputs: Tensors) -> float:
        return max(
            relative_error(ordinary(inputs[name]).ravel(), ordinary(actual[name]).ravel()) for name in actual
        )

    if (error := distance(expected)) < 1e-3:
        return []
    mistakes = (*other_inputs.items(), *_input_mistakes(expected))
    named = [cause for cause, inputs in mistakes if distance(inputs) <= error / _CLOSER]
    return named[:1] or [
        "preprocessing: the app's input already differs from the desktop's, before the model runs."
    ]


def first_diverging(layers: list[LayerError], tolerance: float) -> str | None:
    return next((layer.module for layer in layers if layer.error > tolerance), None)


def other_resizes(
    name: str, photo_pixels: Callable[[ImageRecipe], Array], recipe: ImageRecipe
) -> dict[str, Tensors]:
    """What an app would feed the model if it resized the photo in one of the usual other ways."""
    changes = {
        f"{interpolation} interpolation": {"interpolation": interpolation}
        for interpolation in ("nearest", "bilinear", "bicubic")
    } | {
        "stretching": {"fit": "stretch", "resize": None},
        "no margin around the crop": {"fit": "crop", "resize": None},
    }
    return {
        f"preprocessing: the photo was resized with {how}, not as the bundle specifies.": {
            name: photo_pixels(other)
        }
        for how, change in changes.items()
        if (other := recipe.model_copy(update=change)) != recipe
    }


def _output_causes(expected: Tensors, actual: Tensors, bar: float) -> Iterator[str]:
    for name, array in expected.items():
        got = actual[name]
        twin = next(
            (other for other in actual if other != name and relative_error(array, actual[other]) <= bar), None
        )
        if twin:
            yield f"swapped outputs: the values of '{name}' arrived as '{twin}'. Read outputs by name."
        elif got.size != array.size:
            continue
        elif array.dtype.kind == "f" and np.isfinite(array).all() and _overflowed(array, got):
            yield (
                f"float16 overflow: '{name}' holds NaN, infinity or 65504, as when a value outgrows float16. "
                "Run in float32."
            )
        elif 1 < array.ndim <= 5:
            orders = list(permutations(range(array.ndim)))[1:]
            if any(relative_error(array.transpose(order).ravel(), got.ravel()) <= bar for order in orders):
                yield f"layout: '{name}' has the right values in another order, as if channels-last. Mind its strides."


def _overflowed(expected: Array, actual: Array) -> bool:
    clipped = np.abs(actual).max() == _FLOAT16_MAX < np.abs(expected).max()
    return bool(clipped or not np.isfinite(actual).all())


def _input_mistakes(inputs: Tensors) -> Iterator[tuple[str, Tensors]]:
    for name, array in inputs.items():
        for cause, values in _mistakes(array):
            if array.dtype == np.uint8:
                values = np.rint(values).clip(0, 255)
            yield cause.format(name), {**inputs, name: values.astype(array.dtype).reshape(array.shape)}


def _mistakes(array: Array) -> Iterator[tuple[str, Array]]:
    if array.dtype.kind != "f" and array.dtype != np.uint8:
        return
    colours = [axis for axis in range(array.ndim) if array.ndim > 2 and array.shape[axis] == 3]
    if array.ndim > 2:
        channel, last = int(array.ndim > 3 or array.shape[0] == 1), array.ndim - 1
        yield (
            "layout: '{}' was filled channels-last (NHWC), but is read channels-first.",
            np.moveaxis(array, channel, last),
        )
        yield (
            "layout: '{}' was filled channels-first (NCHW), but is read channels-last.",
            np.moveaxis(array, last, channel),
        )
        yield (
            "layout: height and width of '{}' were swapped.",
            np.swapaxes(array, -1, -2) if colours != [last] else np.swapaxes(array, -2, -3),
        )
    for axis in colours:
        yield "channel order: red and blue of '{}' were swapped (BGR for RGB).", np.flip(array, axis)
    values = array.astype(np.float64)
    yield "input scale: '{}' is 255 times too large (0..255 for 0..1).", values * 255
    yield "input scale: '{}' is 255 times too small (0..1 for 0..255).", values / 255
    yield "input scale: '{}' was mapped to -1..1, and should be 0..1.", values * 2 - 1
    yield "input scale: '{}' was left in 0..1, and should be -1..1.", (values + 1) / 2
    for axis in colours if array.dtype.kind == "f" else ():
        shape = [3 if other == axis else 1 for other in range(array.ndim)]
        mean, std = _IMAGENET_MEAN.reshape(shape), _IMAGENET_STD.reshape(shape)
        plain = values * std + mean
        yield "input scale: '{}' was not normalized by mean and std.", plain
        yield "input scale: '{}' was left in 0..255, and not normalized.", plain * 255
        yield "input scale: '{}' was normalized, but not divided by 255 first.", (plain * 255 - mean) / std
        yield "input scale: '{}' was normalized once too often.", (values - mean) / std
        yield (
            "channel order: red and blue of '{}' were swapped before normalizing.",
            (np.flip(plain, axis) - mean) / std,
        )
