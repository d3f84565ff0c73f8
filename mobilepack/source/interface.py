"""What the model is called with: its inputs' names, nesting, types and axes, and the user's samples."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch

from mobilepack.core.errors import MobilepackError
from mobilepack.core.recipe import ImageRecipe, TextRecipe
from mobilepack.core.signature import Array, Tensors, TensorSpec, cast
from mobilepack.core.tree import Tree, identifier
from mobilepack.source.arrays import match
from mobilepack.source.declared import Declared, Dynamic
from mobilepack.source.parameters import Parameters, arrange, input_tree, renamed_tree

Call = tuple[tuple[Any, ...], dict[str, Any]]
_SHAPES_READ = 64


@dataclass(frozen=True)
class Samples:
    """Read on demand, so that memory does not grow with their number."""

    names: Sequence[str] = ()
    read: Callable[[int], Tensors] = field(default=lambda _: {})
    origin: Literal["sample", "made up"] = "sample"

    def __len__(self) -> int:
        return len(self.names)

    def __getitem__(self, index: int) -> Tensors:
        return self.read(index)

    def __iter__(self) -> Iterator[Tensors]:
        return map(self.read, range(len(self)))


@dataclass(frozen=True)
class Interface:
    tree: Tree
    positional: int
    specs: tuple[TensorSpec, ...]
    axes: dict[str, Dynamic] = field(default_factory=dict)
    samples: Samples = field(default_factory=Samples)
    image: ImageRecipe | None = None
    text: TextRecipe | None = None
    photos: dict[str, Path] = field(default_factory=dict)
    """The file of each sample that is a photo."""


def from_calls(parameters: Parameters, calls: Sequence[Call], names: Sequence[str] = ()) -> Interface:
    """For samples that are Python values."""
    first, positional = parameters.bind(*calls[0])
    tree = input_tree(first)
    names = names or [f"sample {index}" for index in range(len(calls))]

    def read(index: int) -> Tensors:
        bound = parameters.bind(*calls[index])[0]
        if input_tree(bound) != tree:
            raise MobilepackError(
                f"'{names[index]}' nests differently from the first sample, or has another Python value in it. "
                "A bundle has one structure: pass what varies as a tensor."
            )
        return {name: _to_array(value) for name, value in tree.flatten(bound).items()}

    return _with_specs(tree, positional, Samples(names, read))


def from_arrays(parameters: Parameters, samples: Samples) -> Interface:
    """For samples that are arrays by name, matched to forward by name, else by order."""
    keys = list(samples[0])
    tree, positional, names = arrange(parameters, keys)

    def read(index: int) -> Tensors:
        arrays = samples[index]
        if set(arrays) != set(keys):
            arrays = dict(zip(keys, match(arrays, keys, samples.names[index]).values(), strict=True))
        return {name: arrays[names[name]] for name in tree.names}

    return _with_specs(tree, positional, replace(samples, read=read))


def from_declared(parameters: Parameters, declared: Sequence[Declared]) -> Interface:
    """With no samples: the declared inputs are all that is known."""
    by_key = {one.name: one for one in declared}
    tree, positional, keys = arrange(parameters, list(by_key), keep_names=True)
    specs = tuple(
        TensorSpec(name=name, dtype="float32", shape=(0,) * len(by_key[key].shape))
        for name, key in keys.items()
    )
    return declare(Interface(tree, positional, specs), [by_key[key] for key in keys.values()])


def declare(interface: Interface, declared: Sequence[Declared]) -> Interface:
    """Apply `--input` to what the samples show: its names, types and dynamic axes."""
    names = [spec.name for spec in interface.specs]
    given = {identifier(one.name, set(), "input"): one for one in declared}
    by_name = given if set(given) <= set(names) else match(given, names, "--input")
    first = interface.samples[0] if interface.samples else {}
    axes, specs, renamed = dict(interface.axes), [], {}
    anonymous: dict[tuple[int, int], str] = {}
    for spec in interface.specs:
        if not (one := by_name.get(spec.name)):
            specs.append(spec)
            continue
        if len(one.shape) != len(spec.shape):
            raise MobilepackError(
                f"--input {one.name} has {len(one.shape)} axes, but the samples are {spec}. Make them agree."
            )
        shape: list[int | str] = []
        for index, (size, known) in enumerate(zip(one.shape, spec.shape, strict=True)):
            if isinstance(size, Dynamic):
                # Unnamed axes in one place are one axis, unless the samples show otherwise.
                place = (index, first[spec.name].shape[index] if first else 0)
                fallback = known if isinstance(known, str) else f"axis_{len(anonymous)}"
                name = size.name or anonymous.setdefault(place, fallback)
                earlier = axes.get(name, size)
                axes[name] = Dynamic(name, size.min or earlier.min, size.max or earlier.max)
                shape.append(name)
            else:
                shape.append(size)
        renamed[spec.name] = identifier(one.name, set(), "input")
        specs.append(
            spec.model_copy(
                update={"name": renamed[spec.name], "dtype": one.dtype or spec.dtype, "shape": tuple(shape)}
            )
        )
    used = {size for spec in specs for size in spec.shape}

    def read(index: int) -> Tensors:
        arrays = interface.samples[index].values()
        return {
            spec.name: cast(array, spec.dtype, spec.name) for spec, array in zip(specs, arrays, strict=True)
        }

    return replace(
        interface,
        tree=renamed_tree(interface.tree, renamed),
        specs=tuple(specs),
        axes={name: axis for name, axis in axes.items() if name in used},
        samples=replace(interface.samples, read=read),
    )


def _to_array(value: Any) -> Array:
    if isinstance(value, torch.Tensor):
        value = (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
    return np.asarray(value, order="C")


def _with_specs(tree: Tree, positional: int, samples: Samples) -> Interface:
    """An axis on which the samples differ is dynamic; axes that always agree are one axis."""
    spread = np.unique(np.linspace(0, len(samples) - 1, min(len(samples), _SHAPES_READ)).astype(int))
    shapes = [{name: array.shape for name, array in samples[int(index)].items()} for index in spread]
    axes: dict[tuple[int, ...], str] = {}
    specs = []
    for name, array in samples[0].items():
        if len({len(shape[name]) for shape in shapes}) > 1:
            raise MobilepackError(
                f"The samples differ in how many axes '{name}' has. Give them all the same number."
            )
        if not array.size:
            raise MobilepackError(
                f"'{name}' is empty in '{samples.names[0]}'. Pass a sample with values in it."
            )
        shape = tuple(
            sizes[0] if len(set(sizes)) == 1 else axes.setdefault(sizes, f"{name}_{index}")
            for index, sizes in enumerate(zip(*(shape[name] for shape in shapes), strict=True))
        )
        specs.append(TensorSpec(name=name, dtype=array.dtype.name, shape=shape))

    def read(index: int) -> Tensors:
        arrays = samples[index]
        return {spec.name: cast(arrays[spec.name], spec.dtype, spec.name) for spec in specs}

    dynamic = {name: Dynamic(name) for name in axes.values()}
    return Interface(tree, positional, tuple(specs), dynamic, replace(samples, read=read))
