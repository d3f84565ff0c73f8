"""From a model and its samples to a Subject: the signature, and cases with the eager model's answers."""

import contextlib
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from mobilepack.core.errors import MobilepackError, NotRun, summarize
from mobilepack.core.model import Case, Subject
from mobilepack.core.signature import Array, Axis, Signature, Tensors, TensorSpec
from mobilepack.core.tree import Tree, describe
from mobilepack.parity.comparer import DEFAULT_TOLERANCE
from mobilepack.parity.error import relative_error
from mobilepack.source import variants
from mobilepack.source.declared import Dynamic
from mobilepack.source.flat import Flat
from mobilepack.source.interface import Interface, Parameters, from_calls
from mobilepack.source.rounding import decided_by_rounding

MAX_REAL_CASES = 8


class Reference:
    """The untouched eager model, from named arrays to named arrays."""

    def __init__(self, flat: Flat) -> None:
        self.flat = flat

    def __call__(self, inputs: Tensors) -> Tensors:
        # Copies both ways: models change their inputs in place, and return views of their buffers.
        with torch.no_grad():
            answer = self.flat.nested(*(torch.tensor(array) for array in inputs.values()))
        if not hasattr(self.flat, "output_tree"):
            try:
                self.flat.output_tree = describe(answer, "output", set(inputs))
            except TypeError as error:
                raise MobilepackError(
                    f"The output {error}. Return tensors, or tuples, lists or dicts of them."
                ) from None
            _refuse_numbers(self.flat.output_tree)
        return {
            name: np.array(tensor.numpy(), order="C")
            for name, tensor in self.flat.output_tree.flatten(answer).items()
        }


def from_module(
    module: torch.nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any] | None = None
) -> Subject:
    return prepare(module, from_calls(Parameters.of(module), [(args, kwargs or {})]))


def prepare(model: torch.nn.Module, interface: Interface, tolerance: float = DEFAULT_TOLERANCE) -> Subject:
    for module in model.modules():
        if isinstance(getattr(module, "training", None), bool):  # a frozen ScriptModule has no mode
            module.training = False
        if getattr(config := getattr(module, "config", None), "use_cache", False):
            config.use_cache = False  # type: ignore[union-attr]  # or a Hugging Face model returns its cache object
    with contextlib.suppress(NotImplementedError):  # an exported program keeps the mode that it was saved in
        model.eval()
    flat = Flat(model, interface.tree, interface.positional, interface.image)
    vocabularies = [
        module.num_embeddings for module in model.modules() if isinstance(module, torch.nn.Embedding)
    ]
    signature, cases = make_cases(Reference(flat), lambda: flat.output_tree, interface, vocabularies)
    return Subject(signature, cases, flat, interface.image, tolerance=tolerance)


def make_cases(
    run: Callable[[Tensors], Tensors],
    output_tree: Callable[[], Tree],
    interface: Interface,
    vocabularies: Sequence[int],
) -> tuple[Signature, list[Case]]:
    """Run a few samples and some made-up inputs. The first case is the one that capture will see."""
    specs, samples = interface.specs, interface.samples
    picked = sorted(
        {int(index) for index in np.linspace(0, len(samples) - 1, min(len(samples), MAX_REAL_CASES))}
    )
    cases = [_must_run(run, samples.names[index], [samples[index]], samples.origin) for index in picked]
    if not cases:
        sizes = {name: _start(axis, index) for index, (name, axis) in enumerate(interface.axes.items())}
        cases = [
            _must_run(run, "made-up input", variants.from_nothing(specs, sizes, vocabularies), "made up")
        ]
    base = max(cases, key=lambda case: _suits_capture(specs, case))
    again = run(base.inputs)
    if any(relative_error(array, again[name]) > 1e-4 for name, array in base.outputs.items()):
        raise NotRun(
            "The model is random, or keeps state: in eval mode, two runs on one input gave different answers."
            f"{_random_module(run.flat, base.inputs) if isinstance(run, Reference) else ''} Look for dropout that is "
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
        is_batch = any(len(spec.shape) > 1 and spec.shape[0] == name for spec in self.specs)
        low, high = axis.min or 1, axis.max or max(32 if is_batch else 512, 4 * max(seen))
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


def _start(axis: Dynamic, index: int) -> int:
    """Each axis starts at a size of its own, so that capture cannot take two for one."""
    return max(
        axis.min or 1, min(axis.max or 512, 32 if index else 16) - (axis.max is not None and axis.max < 16)
    )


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


def _refuse_numbers(tree: Tree) -> None:
    """A Python number in the answer may come from the input, and every format would freeze it."""
    if not tree.names:
        raise MobilepackError(
            "The model returns no tensor. Return a tensor, or tuples, lists or dicts of them."
        )
    pending = [tree]
    while pending:
        node = pending.pop()
        pending += node.children
        if node.value is not None:
            raise MobilepackError(
                f"The model returns the Python value {node.value!r}. Return it as a tensor, or not at all."
            )


def _random_module(flat: Flat, inputs: Tensors) -> str:
    """Name the first module that draws random numbers."""
    if isinstance(flat.model, torch.jit.ScriptModule):
        return ""
    state, found = torch.get_rng_state(), []
    for name, module in flat.model.named_modules():

        def watch(*_: object, name: str = name) -> None:
            if not torch.equal(state, torch.get_rng_state()):
                found.append(name)

        module.register_forward_hook(watch)
    Reference(flat)(inputs)
    return (
        f" The first random draw is in or just before {found[0] or 'the end of forward'!r}." if found else ""
    )
