"""The eager model's inner answers, by the user's own module names."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch

from mobilepack.core.model import Subject
from mobilepack.core.signature import Tensors, TensorSpec
from mobilepack.core.tree import Tree
from mobilepack.source.flat import Flat

MAX_LAYERS = 400


@contextlib.contextmanager
def _watching(model: torch.nn.Module, see: Callable[[str, torch.Tensor], None]) -> Iterator[None]:
    def hook(name: str) -> Callable[..., None]:
        def called(_: torch.nn.Module, __: Any, output: Any) -> None:
            first = output[0] if isinstance(output, tuple | list) and output else output
            if isinstance(first, torch.Tensor) and first.is_floating_point():
                see(name, first.clone())  # the next module may change it in place

        return called

    modules = [
        (name, module)
        for name, module in model.named_modules()
        if not isinstance(module, torch.jit.ScriptModule)
    ]
    with contextlib.ExitStack() as hooks:
        for name, module in modules:
            if name:
                hooks.enter_context(module.register_forward_hook(hook(name)))
        yield


def eager_layers(subject: Subject, inputs: Tensors, wanted: Callable[[str], bool]) -> Tensors:
    """Each wanted module's output, in running order. A module that runs twice gives its last."""
    assert subject.flat
    found: Tensors = {}

    def see(name: str, tensor: torch.Tensor) -> None:
        if wanted(name):
            found[name] = tensor.numpy()

    with torch.no_grad(), _watching(subject.flat.get_submodule("model"), see):
        subject.flat(*(torch.tensor(array) for array in inputs.values()))
    return found


class _Tapped(Flat):
    modules_tapped: list[str]

    def nested(self, *inputs: torch.Tensor) -> Any:
        found: dict[str, torch.Tensor] = {}
        with _watching(self.model, found.__setitem__):
            super().nested(*inputs)
        return tuple(found[name] for name in self.modules_tapped)


def tapped(subject: Subject) -> tuple[Subject, dict[str, str]]:
    """A subject whose outputs are those of the model's innermost modules, and the output of each module."""
    flat = subject.flat
    assert isinstance(flat, Flat)
    leaves = {name for name, module in flat.model.named_modules() if not list(module.children())}
    answers = [eager_layers(subject, case.inputs, leaves.__contains__) for case in subject.cases[:2]]
    modules = [name for name in answers[0] if name in answers[-1]]
    modules = modules[:: len(modules) // MAX_LAYERS + 1]
    names = {module: f"layer_{index}" for index, module in enumerate(modules)}
    tree = Tree(kind="tuple", children=tuple(Tree(kind="tensor", name=name) for name in names.values()))
    wrapper = _Tapped(flat.model, flat.input_tree, flat.positional, subject.image)
    wrapper.modules_tapped, wrapper.output_tree = modules, tree
    specs = []
    for module, name in names.items():
        array = answers[0][module]
        shape = ("?",) * array.ndim if subject.signature.axes else array.shape
        specs.append(TensorSpec(name=name, dtype=array.dtype.name, shape=shape))
    signature = subject.signature.model_copy(update={"outputs": tuple(specs), "output_tree": tree})
    cases = [
        replace(case, outputs={name: answer[module] for module, name in names.items()})
        for case, answer in zip(subject.cases, answers, strict=False)
    ]
    return replace(subject, signature=signature, cases=cases, flat=wrapper), names
