"""The cases of a build: a few of the samples, and made-up inputs that capture will not see."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from mobilepack.core.errors import MobilepackError, NotRun, summarize
from mobilepack.core.model import Case
from mobilepack.core.signature import Array, Axis, Signature, Tensors, TensorSpec
from mobilepack.core.tree import Tree
from mobilepack.parity.error import relative_error
from mobilepack.source import variants
from mobilepack.source.declared import Dynamic
from mobilepack.source.interface import Interface
from mobilepack.source.rounding import decided_by_rounding

MAX_REAL_CASES = 8


def make_cases(
    run: Callable[[Tensors], Tensors],
    output_tree: Callable[[], Tree],
    interface: Interface,
    vocabularies: Sequence[int] = (),
    find_random: Callable[[Tensors], str] = lambda _: "",
) -> tuple[Signature, list[Case]]:
    """Run a few samples and some made-up inputs. The first case is the one that capture will see."""
    specs, samples = interface.specs, interface.samples
    picked = sorted(
        {int(index) for index in np.linspace(0, len(samples) - 1, min(len(samples), MAX_REAL_CASES))}
    )
    cases = [_must_run(run, samples.names[index], [samples[index]], samples.origin) for index in picked]
    if not cases:
        starts = (_start(interface, typical) for typical in ((16, 64, 224) if interface.axes else (1,)))
        guesses = (inputs for sizes in starts for inputs in variants.from_nothing(specs, sizes, vocabularies))
        cases = [_must_run(run, "made-up input", guesses, "made up")]
    base = max(cases, key=lambda case: _suits_capture(specs, case))
    again = run(base.inputs)
    if any(relative_error(array, again[name]) > 1e-4 for name, array in base.outputs.items()):
        raise NotRun(
            "The model is random, or keeps state: in eval mode, two runs on one input gave different answers."
            f"{find_random(base.inputs)} Look for dropout that is "
            "always on (F.dropout without training=self.training), for noise, or for a buffer that forward changes."
        )

    maker = _Maker(run, specs, base)
    axes = {name: maker.explore(name, axis, cases) for name, axis in interface.axes.items()}
    for kind in variants.KINDS:
        maker.add(kind, kind, {})
    cases += maker.cases
    if any("?" in _output_spec(name, specs, cases).shape for name in base.outputs):
        cases = [
            case
            for case in cases
            if case.origin == "sample" or case is base or not decided_by_rounding(run, case)
        ]
    first = max(cases, key=lambda case: _suits_capture(specs, case))
    cases.sort(key=lambda case: case is not first)
    outputs = tuple(_output_spec(name, specs, cases) for name in base.outputs)
    signature = Signature(
        inputs=specs, outputs=outputs, input_tree=interface.tree, output_tree=output_tree(), axes=axes
    )
    for case in cases:
        signature.to_file(case.inputs)
    return signature, cases


class _Maker:
    """Made-up cases. One that the model refuses, or answers with new NaNs, is outside its domain."""

    def __init__(self, run: Callable[[Tensors], Tensors], specs: Sequence[TensorSpec], base: Case) -> None:
        self.run, self.specs, self.base = run, specs, base
        self.sizes = variants.sizes_of(specs, base.inputs)
        self.cases: list[Case] = []

    def attempt(self, name: str, kind: str, sizes: Mapping[str, int]) -> Case | None:
        for inputs in variants.vary(
            self.specs, self.base.inputs, {**self.sizes, **sizes}, kind, len(self.cases) + 1
        ):
            try:
                outputs = self.run(inputs)
            except Exception:
                continue
            if _finite(outputs) or not _finite(self.base.outputs):
                return Case(f"made up: {name}", inputs, outputs, "made up")
        return None

    def add(self, name: str, kind: str, sizes: Mapping[str, int]) -> bool:
        if case := self.attempt(name, kind, sizes):
            self.cases.append(case)
        return case is not None

    def add_size(self, axis: str, size: int) -> bool:
        return self.add(f"{axis}={size}", "other values", {axis: size})

    def explore(self, name: str, axis: Dynamic, known: Sequence[Case]) -> Axis:
        """Add cases at both ends of an axis and inside it. An end that the user left open is the model's own."""
        seen = [variants.sizes_of(self.specs, case.inputs)[name] for case in known]
        start = self.sizes[name]
        low, high = axis.min or 1, axis.max or max(32 if _is_batch(name, self.specs) else 512, 4 * max(seen))
        if low not in seen and not self.add_size(name, low) and not axis.min:
            low = self._edge(name, good=min(seen), bad=low)
        if (
            high not in seen
            and self._affordable(name, high)
            and not self.add_size(name, high)
            and not axis.max
        ):
            high = self._edge(name, good=max(seen), bad=high)
        for sizes in ((start + 3, start * 2, start + 32), (start // 2 + 1, start // 2)):
            tried = {*seen, low, high}
            any(self.add_size(name, size) for size in sizes if low < size < high and size not in tried)
        if len({variants.sizes_of(self.specs, case.inputs)[name] for case in (*known, *self.cases)}) < 2:
            raise MobilepackError(
                f"Axis '{name}' is declared dynamic, but the model ran only with size {start}. Give it that fixed "
                "size, give axes that vary together one name, or pass --samples of several sizes."
            )
        return Axis(min=low, max=high)

    def _affordable(self, name: str, size: int) -> bool:
        # An id costs the model a whole vector.
        weights = (
            math.prod(variants.shape_at(spec, {**self.sizes, name: size}))
            * (1 if "float" in spec.dtype else 256)
            for spec in self.specs
        )
        return max(weights) <= 1 << 20

    def _edge(self, name: str, good: int, bad: int) -> int:
        while abs(good - bad) > 1:
            middle = (good + bad) // 2
            good, bad = (middle, bad) if self.attempt("", "other values", {name: middle}) else (good, middle)
        self.add_size(name, good)
        return good


def _must_run(run: Callable[[Tensors], Tensors], name: str, guesses: Iterable[Tensors], origin: Any) -> Case:
    for inputs in guesses:
        try:
            return Case(name, inputs, run(inputs), origin)
        except MobilepackError:
            raise
        except Exception as error:
            failure = summarize(error)
    given = ", ".join(
        f"{key}:{'x'.join(map(str, array.shape))}:{array.dtype}" for key, array in inputs.items()
    )
    raise MobilepackError(
        f"The model itself fails on '{name}' ({given}):\n{failure}\n"
        "Check the shapes and types against what forward takes; token ids must be integers."
    )


def _start(interface: Interface, typical: int) -> dict[str, int]:
    """A first size for each axis: a small batch, and otherwise sizes that differ, lest capture take two for one."""
    sizes = {}
    for index, (name, axis) in enumerate(interface.axes.items()):
        wanted = 2 if _is_batch(name, interface.specs) else typical + 32 * (index % 2)
        sizes[name] = max(axis.min or 1, min(axis.max or wanted, wanted))
    return sizes


def _is_batch(axis: str, specs: Sequence[TensorSpec]) -> bool:
    return any(len(spec.shape) > 1 and spec.shape[0] == axis for spec in specs)


def _suits_capture(specs: Sequence[TensorSpec], case: Case) -> tuple[bool, bool]:
    """Exporters take a size of 0 or 1 for a constant."""
    return (
        all(size > 1 for size in variants.sizes_of(specs, case.inputs).values()),
        all(array.size for array in case.outputs.values()),
    )


def _finite(outputs: Tensors) -> bool:
    return all(np.isfinite(array).all() for array in outputs.values())


def _output_spec(name: str, specs: Sequence[TensorSpec], cases: Sequence[Case]) -> TensorSpec:
    arrays: list[Array] = [case.outputs[name] for case in cases]
    sizes = [variants.sizes_of(specs, case.inputs) for case in cases]
    if len({array.ndim for array in arrays}) > 1:
        raise MobilepackError(
            f"Output '{name}' has a different number of axes from one input to the next. "
            "Look for a squeeze() with no axis, and name the axis."
        )
    shape: list[int | str] = []
    for lengths in zip(*(array.shape for array in arrays), strict=True):
        followed = (axis for axis in sizes[0] if lengths == tuple(size[axis] for size in sizes))
        shape.append(lengths[0] if len(set(lengths)) == 1 else next(followed, "?"))
    return TensorSpec(name=name, dtype=arrays[0].dtype.name, shape=tuple(shape))
