"""Convolution, pooling, normalization, recurrence and resampling."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from . import arithmetic
from .arithmetic import per_channel, sigmoid


def _padding(sizes: Any, extents: Any, strides: Any, pad_type: str, pad: Any) -> Any:
    """Before and after, for each spatial axis."""
    if pad_type == "custom":
        return np.array(pad).reshape(-1, 2)
    sizes = np.array(sizes)
    total = np.maximum((-(-sizes // strides) - 1) * strides + extents - sizes, 0) * (pad_type != "valid")
    before = total - total // 2 if pad_type == "same_lower" else total // 2
    return np.stack([before, total - before], axis=1)


def _padded(x: Any, padding: Any, value: float = 0) -> Any:
    return np.pad(x, [(0, 0), (0, 0), *padding], constant_values=value) if padding.any() else x


def _taps(x: Any, kernel: Any, strides: Any, dilations: Any) -> Iterator[Any]:
    """For each position in the kernel, a view of the elements that it meets."""
    spans = np.array(x.shape[2:]) - (np.array(kernel) - 1) * dilations
    for position in np.ndindex(*kernel):
        first = np.array(position) * dilations
        yield x[(..., *map(slice, first, first + spans, strides))]


def _conv(
    x: Any, weight: Any, strides: Any, pad_type: str, pad: Any, dilations: Any, groups: Any, bias: Any = 0
) -> Any:
    kernel = weight.shape[2:]
    extents = (np.array(kernel) - 1) * dilations + 1
    x = _padded(x, _padding(x.shape[2:], extents, strides, pad_type, pad))
    taps = list(_taps(x, kernel, strides, dilations))
    sizes = taps[0].shape[2:]
    columns = taps[0] if len(taps) == 1 else np.stack(taps, axis=2)
    result = weight.reshape(groups, len(weight) // groups, -1) @ columns.reshape(
        len(x), groups, -1, math.prod(sizes)
    )
    return result.reshape(len(x), len(weight), *sizes) + per_channel(np.float32(bias), x.ndim)


def _conv_transpose(
    x: Any,
    weight: Any,
    strides: Any,
    pad_type: str,
    pad: Any,
    dilations: Any,
    groups: Any,
    bias: Any = 0,
    output_shape: Any = None,
) -> Any:
    if pad_type not in ("custom", "valid"):
        raise NotImplementedError(f"the evaluator lacks conv_transpose with '{pad_type}' padding")
    kernel, sizes = weight.shape[2:], x.shape[2:]
    whole = (np.array(sizes) - 1) * strides + (np.array(kernel) - 1) * dilations + 1
    result = np.zeros((len(x), weight.shape[1] * groups, *whole), np.float32)
    weights = weight.reshape(groups, -1, weight.shape[1], math.prod(kernel))
    grouped = x.reshape(len(x), groups, -1, math.prod(sizes))
    for index, tap in enumerate(_taps(result, kernel, strides, dilations)):
        tap += (np.ascontiguousarray(weights[..., index].swapaxes(1, 2)) @ grouped).reshape(tap.shape)
    crop = _padding(sizes, 1, 1, pad_type, pad)
    inside: Any = (..., *map(slice, crop[:, 0], whole - crop[:, 1]))
    return result[inside] + per_channel(np.float32(bias), x.ndim)


def _pool(
    combine: Any,
    x: Any,
    kernel_sizes: Any,
    strides: Any,
    pad_type: str,
    pad: Any,
    ceil_mode: Any = False,
    exclude_padding_from_average: Any = False,
) -> Any:
    sizes = np.array(x.shape[2:])
    padding = _padding(sizes, kernel_sizes, strides, pad_type, pad)
    overhang = np.zeros_like(padding)
    if ceil_mode:
        last = -((kernel_sizes - sizes - padding.sum(1)) // strides)
        last -= last * strides >= sizes + padding[:, 0]  # no window starts in the padding
        overhang[:, 1] = np.maximum(last * strides + kernel_sizes - sizes - padding.sum(1), 0)

    def pooled(array: Any, beyond: float) -> Any:
        array = _padded(array, padding + overhang, beyond)  # unlike torch, Core ML counts both as padding
        return functools.reduce(combine, _taps(array, kernel_sizes, strides, 1))

    if combine is np.maximum:
        return pooled(x, -np.inf)
    return pooled(x, 0) / pooled(np.ones((1, 1, *sizes), np.float32), not exclude_padding_from_average)


def _linear(x: Any, weight: Any, bias: Any = 0) -> Any:
    return (x.reshape(-1, x.shape[-1]) @ weight.T + bias).reshape(*x.shape[:-1], len(weight))


def _matmul(x: Any, y: Any, transpose_x: Any = False, transpose_y: Any = False) -> Any:
    x = x.swapaxes(-1, -2) if transpose_x and x.ndim > 1 else x
    return x @ (y.swapaxes(-1, -2) if transpose_y and y.ndim > 1 else y)


def _attention(query: Any, key: Any, value: Any, attn_mask: Any = None) -> Any:
    scores = query @ key.swapaxes(-1, -2) / math.sqrt(query.shape[-1])
    if attn_mask is not None:
        scores = np.where(attn_mask, scores, -np.inf) if attn_mask.dtype == bool else scores + attn_mask
    return arithmetic.KERNELS["softmax"](scores) @ value


def _standardized(x: Any, axes: Any, epsilon: Any) -> Any:
    centred = x - x.mean(tuple(axes), keepdims=True)
    return centred / np.sqrt(np.square(centred).mean(tuple(axes), keepdims=True) + epsilon)


def _layer_norm(x: Any, axes: Any, epsilon: Any, gamma: Any = None, beta: Any = None) -> Any:
    shape = [size if axis in axes % x.ndim else 1 for axis, size in enumerate(x.shape)]
    x = _standardized(x, axes, epsilon)
    x = x if gamma is None else x * gamma.reshape(shape)
    return x if beta is None else x + beta.reshape(shape)


def _batch_norm(x: Any, mean: Any, variance: Any, epsilon: Any, gamma: Any = 1.0, beta: Any = 0.0) -> Any:
    gain = gamma / np.sqrt(variance + epsilon)
    return (x - per_channel(mean, x.ndim)) * per_channel(gain, x.ndim) + per_channel(np.float32(beta), x.ndim)


def _instance_norm(x: Any, epsilon: Any, gamma: Any = 1.0, beta: Any = 0.0) -> Any:
    return _standardized(x, range(2, x.ndim), epsilon) * per_channel(gamma, x.ndim) + per_channel(
        beta, x.ndim
    )


def _lstm(
    x: Any,
    initial_h: Any,
    initial_c: Any,
    weight_ih: Any,
    weight_hh: Any,
    direction: str,
    output_sequence: Any,
    recurrent_activation: str,
    cell_activation: str,
    activation: str,
    bias: Any = 0,
    weight_ih_back: Any = None,
    weight_hh_back: Any = None,
    bias_back: Any = 0,
) -> list[Any]:
    if (recurrent_activation, cell_activation, activation) != ("sigmoid", "tanh", "tanh"):
        raise NotImplementedError("the evaluator lacks LSTMs with other activations")
    size = weight_hh.shape[1]

    def sweep(part: slice, ih: Any, hh: Any, offset: Any, order: int) -> tuple[Any, Any, Any]:
        hidden, cell, steps = initial_h[:, part], initial_c[:, part], []
        for driven in _linear(x, ih, offset)[::order]:
            admit, forget, emit, candidate = np.split(driven + hidden @ hh.T, 4, axis=1)
            cell = sigmoid(forget) * cell + sigmoid(admit) * np.tanh(candidate)
            hidden = sigmoid(emit) * np.tanh(cell)
            steps.append(hidden)
        return np.stack(steps[::order]) if output_sequence else hidden[None], hidden, cell

    sweeps = [sweep(slice(size), weight_ih, weight_hh, bias, -1 if direction == "reverse" else 1)]
    if direction == "bidirectional":
        sweeps.append(sweep(slice(size, None), weight_ih_back, weight_hh_back, bias_back, -1))
    return [np.concatenate([results[index] for results in sweeps], axis=-1) for index in range(3)]


def _resize(x: Any, height: Any, width: Any, mode: str) -> Any:
    for axis, size in ((-2, int(height)), (-1, int(width))):
        old, steps = x.shape[axis], np.arange(size)
        if mode == "nearest":
            x = x.take(steps * old // size, axis)
            continue
        if mode == "strict_align_corners":
            places = steps * (old - 1) / max(size - 1, 1)
        elif mode in ("unalign_corners", "default"):
            places = steps * old / size if mode == "default" else (steps + 0.5) * old / size - 0.5
        else:
            raise NotImplementedError(f"the evaluator lacks the sampling mode '{mode}'")
        places = places.clip(0, old - 1)
        below = places.astype(int)
        share = (places - below).astype(np.float32).reshape((-1,) + (1,) * (-1 - axis))
        x = x.take(below, axis) * (1 - share) + x.take(np.minimum(below + 1, old - 1), axis) * share
    return x


def _upsample(
    x: Any,
    scale_factor_height: Any,
    scale_factor_width: Any,
    align_corners: Any = None,
    half_pixel_centers: Any = None,
) -> Any:
    mode = "strict_align_corners" if align_corners else "unalign_corners"
    if not align_corners and half_pixel_centers is not None and not half_pixel_centers:
        mode = "default"
    sizes = x.shape[-2] * scale_factor_height, x.shape[-1] * scale_factor_width
    return _resize(x, *sizes, "nearest" if align_corners is None else mode)


def _resample(
    x: Any,
    coordinates: Any,
    sampling_mode: str,
    padding_mode: str,
    padding_value: Any,
    coordinates_mode: str,
    align_corners: Any,
) -> Any:
    if (sampling_mode, coordinates_mode) != (
        "bilinear",
        "normalized_minus_one_to_one",
    ) or padding_mode not in ("constant", "border"):
        raise NotImplementedError("the evaluator lacks this form of resample")
    sizes = np.array(x.shape[:1:-1])
    places = (coordinates + 1) / 2 * (sizes - 1) if align_corners else ((coordinates + 1) * sizes - 1) / 2
    total: Any = 0
    for offset in np.ndindex(2, 2):
        corner = np.floor(places).astype(int) + offset
        inside = corner.clip(0, sizes - 1)
        values = x[np.arange(len(x))[:, None, None], :, inside[..., 1], inside[..., 0]]
        if padding_mode == "constant":
            values = np.where((corner == inside).all(-1, keepdims=True), values, padding_value)
        total = total + values * (1 - np.abs(places - corner)).prod(-1, keepdims=True)
    return total.transpose(0, 3, 1, 2)


def _suppress(
    boxes: Any,
    scores: Any,
    iou_threshold: Any,
    max_boxes: Any,
    per_class_suppression: Any,
    score_threshold: Any = None,
) -> list[Any]:
    """Before iOS 17, which is when there is a score threshold, boxes lie along the second axis, not the last."""
    if score_threshold is None:
        boxes, scores = boxes.swapaxes(1, 2), scores.swapaxes(1, 2)
    chosen = np.full((len(boxes), max_boxes), -1)
    for image, row in enumerate(chosen):
        centres, sizes = np.split(boxes[image], 2, axis=1)
        low, high, areas = centres - sizes / 2, centres + sizes / 2, sizes.prod(1)
        best, classes = scores[image].max(1), scores[image].argmax(1) * bool(per_class_suppression)
        left = np.argsort(-best, kind="stable")
        left = left if score_threshold is None else left[best[left] >= score_threshold]
        for slot in range(max_boxes):
            if not len(left):
                break
            row[slot], top, left = left[0], left[0], left[1:]
            shared = (np.minimum(high[top], high[left]) - np.maximum(low[top], low[left])).clip(0).prod(1)
            overlaps = shared / (areas[top] + areas[left] - shared) > iou_threshold
            left = left[~(overlaps & (classes[left] == classes[top]))]
    picked = [np.take_along_axis(a, chosen[..., None], 1) * (chosen[..., None] >= 0) for a in (boxes, scores)]
    if score_threshold is None:
        return [*(array.swapaxes(1, 2) for array in picked), chosen]
    return [*picked, chosen, (chosen >= 0).sum(1)]


KERNELS: dict[str, Callable[..., Any]] = {
    "avg_pool": functools.partial(_pool, np.add),
    "batch_norm": _batch_norm,
    "conv": _conv,
    "conv_transpose": _conv_transpose,
    "einsum": lambda values, equation: np.einsum(equation, *values, optimize=True),
    "instance_norm": _instance_norm,
    "l2_norm": lambda x, epsilon: x / np.sqrt(np.square(x).sum((-3, -2, -1), keepdims=True) + epsilon),
    "layer_norm": _layer_norm,
    "linear": _linear,
    "lstm": _lstm,
    "matmul": _matmul,
    "max_pool": functools.partial(_pool, np.maximum),
    "non_maximum_suppression": _suppress,
    "resample": _resample,
    "resize_bilinear": lambda x, target_size_height, target_size_width, sampling_mode: _resize(
        x, target_size_height, target_size_width, sampling_mode
    ),
    "resize_nearest_neighbor": lambda x, target_size_height, target_size_width: _resize(
        x, target_size_height, target_size_width, "nearest"
    ),
    "scaled_dot_product_attention": _attention,
    "upsample_bilinear": _upsample,
    "upsample_nearest_neighbor": _upsample,
}
