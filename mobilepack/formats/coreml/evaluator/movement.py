"""Operators that make, move, pick and order elements."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

_COMBINE = {"add": np.add, "sub": np.subtract, "mul": np.multiply, "max": np.maximum, "min": np.minimum}


def _axes(axes: Any) -> tuple[int, ...] | None:
    return None if axes is None else tuple(axes.tolist())


def _reshape(x: Any, shape: Any) -> Any:
    # In MIL a zero copies the size of the input's axis, counted from the right.
    sizes = [
        size or (x.shape[i - len(shape)] if len(shape) - i <= x.ndim else 1) for i, size in enumerate(shape)
    ]
    return x.reshape(sizes if x.size else shape)


def _slices(
    begin: Any,
    end: Any,
    stride: Any = None,
    begin_mask: Any = None,
    end_mask: Any = None,
    squeeze_mask: Any = None,
) -> tuple[Any, ...]:
    def on(mask: Any, axis: int) -> bool:
        return mask is not None and bool(mask[axis])

    return tuple(
        (0 if on(begin_mask, axis) else begin[axis])
        if on(squeeze_mask, axis)
        else slice(
            None if on(begin_mask, axis) else begin[axis],
            None if on(end_mask, axis) else end[axis],
            None if stride is None else stride[axis],
        )
        for axis in range(len(begin))
    )


def _slice_by_size(x: Any, begin: Any, size: Any) -> Any:
    x = x[tuple(slice(start, None) for start in begin)]
    return x[tuple(slice(None if count < 0 else count) for count in size)]


def _concat(values: list[Any], axis: Any, interleave: Any = False) -> Any:
    joined = np.concatenate([np.atleast_1d(value) for value in values], int(axis))
    return np.stack(values, int(axis) % joined.ndim + 1).reshape(joined.shape) if interleave else joined


def _split(x: Any, axis: Any, num_splits: Any = None, split_sizes: Any = None) -> list[Any]:
    return list(np.split(x, int(num_splits) if split_sizes is None else split_sizes.cumsum()[:-1], int(axis)))


def _pad(x: Any, pad: Any, mode: str = "constant", constant_val: Any = 0) -> Any:
    widths = [(0, 0)] * (x.ndim - len(pad) // 2) + pad.reshape(-1, 2).tolist()
    if mode == "constant":
        return np.pad(x, widths, constant_values=constant_val)
    return np.pad(x, widths, "edge" if mode == "replicate" else "reflect")


def _gather(x: Any, indices: Any, axis: Any = 0, batch_dims: Any = 0, validate_indices: Any = False) -> Any:
    if not batch_dims:
        return x.take(indices, int(axis))
    return np.stack([_gather(x[i], indices[i], axis % x.ndim - 1, batch_dims - 1) for i in range(len(x))])


def _gather_nd(x: Any, indices: Any, batch_dims: Any = 0, validate_indices: Any = False) -> Any:
    if not batch_dims:
        return x[tuple(np.moveaxis(indices, -1, 0))]
    return np.stack([_gather_nd(x[i], indices[i], batch_dims - 1) for i in range(len(x))])


def _put(data: Any, where: tuple[Any, ...], updates: Any, mode: str = "update") -> Any:
    result = data.copy()
    if mode == "update":
        result[where] = updates
    else:
        _COMBINE.get(mode, np.divide).at(result, where, updates)
    return result


def _along(indices: Any, axis: Any) -> tuple[Any, ...]:
    where = list(np.indices(indices.shape, sparse=True))
    where[int(axis)] = indices
    return tuple(where)


def _argsort(x: Any, axis: Any = -1, ascending: Any = False) -> Any:
    return np.argsort(x if ascending else -x.astype(np.float64), int(axis), kind="stable")


def _topk(
    x: Any,
    k: Any = 1,
    axis: Any = -1,
    ascending: Any = False,
    sort: Any = True,
    return_indices: Any = True,
    output_indices_dtype: str = "",
) -> list[Any]:
    order = _argsort(x, axis, ascending).take(np.arange(k), int(axis))
    return [np.take_along_axis(x, order, int(axis)), order]


def _band_part(x: Any, lower: Any = -1, upper: Any = -1) -> Any:
    x = x if lower < 0 else np.triu(x, -int(lower))
    return x if upper < 0 else np.tril(x, int(upper))


def _one_hot(
    indices: Any, one_hot_vector_size: Any, axis: Any = -1, on_value: Any = 1, off_value: Any = 0
) -> Any:
    hot = np.where(indices[..., None] == np.arange(one_hot_vector_size), on_value, off_value)
    return np.moveaxis(hot, -1, int(axis))


def _windows(x: Any, axis: Any, size: Any, stride: Any = 1) -> Any:
    axis = int(axis) % x.ndim
    return x.take(np.arange(0, x.shape[axis] - size + 1, stride)[:, None] + np.arange(size), axis)


def _shuffle(x: Any, factor: Any, channels_first: bool) -> Any:
    batch, _, height, width = x.shape
    if channels_first:
        blocks = x.reshape(batch, -1, factor, factor, height, width).transpose(0, 1, 4, 2, 5, 3)
    else:
        blocks = x.reshape(batch, factor, factor, -1, height, width).transpose(0, 3, 4, 1, 5, 2)
    return blocks.reshape(batch, -1, height * factor, width * factor)


def _unshuffle(x: Any, factor: Any, order: tuple[int, ...]) -> Any:
    batch, channels, height, width = x.shape
    blocks = x.reshape(batch, channels, height // factor, factor, width // factor, factor)
    return blocks.transpose(order).reshape(batch, -1, height // factor, width // factor)


KERNELS: dict[str, Callable[..., Any]] = {
    "argsort": _argsort,
    "band_part": _band_part,
    "concat": _concat,
    "depth_to_space": lambda x, block_size: _shuffle(x, block_size, False),
    "expand_dims": lambda x, axes: np.expand_dims(x, tuple(axes.tolist())),
    "fill": lambda shape, value=0: np.full(shape, value),
    "fill_like": lambda ref_tensor, value=0: np.full(ref_tensor.shape, value),
    "flatten2d": lambda x, axis=1: x.reshape(int(np.prod(x.shape[:axis])), -1),
    "gather": _gather,
    "gather_along_axis": lambda x, indices, axis=0, validate_indices=False: x[_along(indices, axis)],
    "gather_nd": _gather_nd,
    "identity": lambda x: x,
    "non_zero": lambda x: np.argwhere(x),
    "one_hot": _one_hot,
    "pad": _pad,
    "pixel_shuffle": lambda x, upscale_factor: _shuffle(x, upscale_factor, True),
    "pixel_unshuffle": lambda x, downscale_factor: _unshuffle(x, int(downscale_factor), (0, 1, 3, 5, 2, 4)),
    "range_1d": lambda start, end, step: np.arange(start, end, step),
    "reshape": _reshape,
    "reverse": lambda x, axes=None: np.flip(x, _axes(axes)),
    "scatter": lambda data, indices, updates, axis=0, mode="add", validate_indices=False: _put(
        data, (slice(None),) * (int(axis) % data.ndim) + (indices,), updates, mode
    ),
    "scatter_along_axis": lambda data, indices, updates, axis=0, mode="add", validate_indices=False: _put(
        data, _along(indices, axis), updates, mode
    ),
    "scatter_nd": lambda data, indices, updates, mode="add", validate_indices=False: _put(
        data, tuple(np.moveaxis(indices, -1, 0)), updates, mode
    ),
    "shape": lambda x: np.array(x.shape),
    "slice_by_index": lambda x, **bounds: x[_slices(**bounds)],
    "slice_by_size": _slice_by_size,
    "slice_update": lambda x, update, **bounds: _put(x, _slices(**bounds), update),
    "sliding_windows": _windows,
    "space_to_depth": lambda x, block_size: _unshuffle(x, block_size, (0, 3, 5, 1, 2, 4)),
    "split": _split,
    "squeeze": lambda x, axes=None: np.squeeze(x, _axes(axes)),
    "stack": lambda values, axis: np.stack(values, int(axis)),
    "tile": lambda x, reps: np.tile(x, reps),
    "topk": _topk,
    "transpose": lambda x, perm: x.transpose(perm),
}
