"""What a model takes and gives: flat, named tensors, and how they nest."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from mobilepack.core.errors import MobilepackError, RuntimeFailed
from mobilepack.core.tree import Tree
from mobilepack.core.value import Value

Array = NDArray[Any]
Tensors = dict[str, Array]
"""Arrays by name, in the signature's order."""


class Axis(Value):
    """A dynamic input axis. Axes of one name have one size within a call."""

    min: int = 1
    max: int


class TensorSpec(Value):
    name: str
    """An ASCII identifier, the same in every format."""
    dtype: str
    """The model's own type, by its NumPy name."""
    shape: tuple[int | str, ...]
    """A string names a dynamic axis; "?" is an output axis whose size varies."""
    stored_dtype: str | None = None
    """The type in the model file, where the format had to change it."""
    count: str | None = None
    """For an output padded along `count_axis`, the output that holds the number of valid rows.

    A negative count means that the input needs more room than the fixed graph has.
    """
    count_axis: int = 0
    role: Literal["tensor", "pixels"] = "tensor"
    """Pixels are 8-bit RGB, shaped 1 x height x width x 3."""

    @property
    def file_dtype(self) -> str:
        return self.stored_dtype or self.dtype

    def __str__(self) -> str:
        return f"{self.name}:{'x'.join(map(str, self.shape)) or 'scalar'}:{self.dtype}"


class Signature(Value):
    inputs: tuple[TensorSpec, ...]
    outputs: tuple[TensorSpec, ...]
    """In the file's order. Count outputs come last, and are not part of `output_tree`."""
    input_tree: Tree
    """A dict from the names of forward's parameters to their values."""
    output_tree: Tree
    axes: dict[str, Axis] = {}

    def stored_as(self, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> "Signature":
        """Record the types that a format changes, given as {model's type: file's type}."""

        def retype(specs: Sequence[TensorSpec], types: Mapping[str, str]) -> tuple[TensorSpec, ...]:
            return tuple(spec.model_copy(update={"stored_dtype": types.get(spec.dtype)}) for spec in specs)

        return self.model_copy(
            update={"inputs": retype(self.inputs, inputs), "outputs": retype(self.outputs, outputs)}
        )

    def to_file(self, inputs: Mapping[str, Array]) -> Tensors:
        """The model's inputs as the file takes them: checked, row-major and in the stored types."""
        sizes: dict[str, int] = {}
        for spec in self.inputs:
            self._check_shape(spec, inputs[spec.name].shape, sizes)
        return {
            spec.name: cast(cast(inputs[spec.name], spec.dtype, spec.name), spec.file_dtype, spec.name)
            for spec in self.inputs
        }

    def from_file(self, outputs: Mapping[str, Array]) -> Tensors:
        """A runtime's raw outputs as the model gives them: padding cut off, and in the model's types."""
        specs = {spec.name: spec for spec in self.outputs}
        counts = {spec.count for spec in self.outputs}
        restored = {}
        for name, array in outputs.items():
            if name in counts:
                continue
            # Anything unexpected is passed on as it is, for the comparer to report.
            if spec := specs.get(name):
                if spec.count and spec.count in outputs:
                    array = _valid_rows(array, spec, int(outputs[spec.count].reshape(-1)[0]))
                if array.dtype == spec.stored_dtype:
                    array = array.astype(spec.dtype)
                if spec.shape == () and array.shape == (1,):  # some runtimes have no scalars
                    array = array.reshape(())
            restored[name] = array
        return restored

    def _check_shape(self, spec: TensorSpec, shape: tuple[int, ...], sizes: dict[str, int]) -> None:
        fixed = [(want, got) for want, got in zip(spec.shape, shape, strict=False) if isinstance(want, int)]
        if len(shape) != len(spec.shape) or any(want != got for want, got in fixed):
            raise MobilepackError(
                f"Input '{spec.name}' has shape {list(shape)}, but the model takes {list(spec.shape)}. "
                "Pass that shape, or build with a dynamic axis, as in --input NAME:1xlength:int64."
            )
        for axis, size in zip(spec.shape, shape, strict=True):
            if isinstance(axis, int):
                continue
            low, high = self.axes[axis].min, self.axes[axis].max
            if not low <= size <= high:
                raise MobilepackError(
                    f"Axis '{axis}' of input '{spec.name}' has size {size}, outside {low}..{high}. "
                    f"Pass a size in that range, or build with a wider one, as in {axis}=1..{max(size, high)}."
                )
            if sizes.setdefault(axis, size) != size:
                raise MobilepackError(
                    f"Axis '{axis}' has size {size} in input '{spec.name}' but {sizes[axis]} in an earlier "
                    "input. Give them the same size."
                )


def _valid_rows(array: Array, spec: TensorSpec, count: int) -> Array:
    if count < 0:
        raise RuntimeFailed(
            f"This input needs more room for '{spec.name}' than the model's fixed shapes have. "
            "Use a format with varying shapes, such as onnx."
        )
    return array[(slice(None),) * spec.count_axis + (slice(count),)]


def cast(array: Array, dtype: str, name: str) -> Array:
    """A row-major copy in `dtype` (or the array itself), refused if an integer would change its value."""
    target = np.dtype(dtype)
    if array.dtype.kind == "f" and target.kind != "f":
        raise MobilepackError(f"Input '{name}' is {array.dtype}, but the model takes {dtype}. Pass {dtype}.")
    result = np.asarray(array, dtype=target, order="C")
    if array.dtype != target and target.kind != "f" and not np.array_equal(result, array):
        raise MobilepackError(
            f"Input '{name}' has values from {array.min()} to {array.max()}, which do not fit in {dtype}. "
            "Pass values in that type's range, or use a format that keeps the type."
        )
    return result
