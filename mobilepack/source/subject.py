"""From a model and its samples to a Subject: the signature, and cases with the eager model's answers."""

import contextlib
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from mobilepack.core.errors import MobilepackError
from mobilepack.core.model import Subject
from mobilepack.core.signature import Tensors
from mobilepack.core.tree import Tree, describe
from mobilepack.parity.comparer import DEFAULT_TOLERANCE
from mobilepack.source.cases import make_cases
from mobilepack.source.flat import Flat
from mobilepack.source.interface import Interface, from_calls
from mobilepack.source.parameters import Parameters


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
            name: np.array(tensor.numpy(force=True), order="C")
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
    signature, cases = make_cases(
        Reference(flat), lambda: flat.output_tree, interface, vocabularies, partial(_random_module, flat)
    )
    return Subject(signature, cases, flat, interface.image, tolerance=tolerance)


def refuse_if_used(subject: Subject, untrained: Sequence[str]) -> None:
    """Untrained weights are never packaged. Some, such as a mask embedding, serve only in training."""
    if not untrained or not isinstance(subject.flat, Flat):
        return
    state, case = subject.flat.model.state_dict(), subject.cases[0]
    weights = [state[name] for name in untrained if name in state and state[name].is_floating_point()]
    for weight in weights:
        weight.fill_(torch.nan)
    outputs = Reference(subject.flat)(case.inputs)
    for weight in weights:
        weight.zero_()
    if not all(np.allclose(outputs[name], array, equal_nan=True) for name, array in case.outputs.items()):
        raise MobilepackError(
            f"The model has no trained weights for {untrained[0]}. Pass --weights, or name a fine-tuned model."
        )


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
