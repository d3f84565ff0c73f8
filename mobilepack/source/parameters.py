"""The parameters of a model's forward, and how given values are arranged into them."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from mobilepack.core.errors import MobilepackError
from mobilepack.core.tree import Tree, describe, identifier


@dataclass(frozen=True)
class Parameters:
    """The parameters of a model's forward."""

    names: tuple[str, ...]
    required: tuple[str, ...]
    takes_more: bool = False
    takes_keywords: bool = False

    @classmethod
    def of(cls, model: torch.nn.Module) -> "Parameters":
        if isinstance(model, torch.jit.ScriptModule):
            forward: Any = model.forward
            arguments = forward.schema.arguments[1:]
            required = (argument.name for argument in arguments if not argument.has_default_value())
            return cls(tuple(argument.name for argument in arguments), tuple(required))
        listed = inspect.signature(model.forward).parameters.values()
        named = [one for one in listed if one.kind not in (one.VAR_POSITIONAL, one.VAR_KEYWORD)]
        return cls(
            tuple(one.name for one in named),
            tuple(one.name for one in named if one.default is one.empty),
            any(one.kind == one.VAR_POSITIONAL for one in listed),
            any(one.kind == one.VAR_KEYWORD for one in listed),
        )

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[dict[str, Any], int]:
        """The arguments by name in forward's order, and how many of them can go by position."""
        extra = [f"input_{index}" for index in range(len(self.names), len(args))] if self.takes_more else []
        bound = {**dict(zip([*self.names, *extra], args, strict=False)), **kwargs}
        unknown = not self.takes_keywords and not set(kwargs) <= set(self.names)
        if unknown or len(bound) != len(args) + len(kwargs) or not set(self.required) <= set(bound):
            raise MobilepackError(
                f"The model takes the inputs {list(self.names)}, but was given {len(args)} by order"
                f"{f' and {list(kwargs)} by name' if kwargs else ''}. Give one for each."
            )
        return {**{name: bound[name] for name in self.names if name in bound}, **bound}, len(args)


def arrange(
    parameters: Parameters, keys: Sequence[str], keep_names: bool = False
) -> tuple[Tree, int, dict[str, str]]:
    """Nest flat keys as forward's arguments: `boxes.0` is a list's entry, and `batch.image` a dict's.

    Returns the tree, how many arguments go by position, and the key of each flat name.
    """
    nested: dict[str, Any] = {}
    for key in keys:
        *path, last = key.split(".")
        level = nested
        for word in path:
            level = level.setdefault(word, {})
        level[last] = _Key(key)
    values = {root: _listed(value) for root, value in nested.items()}
    if set(values) <= set(parameters.names) and set(parameters.required) <= set(values):
        bound, positional = parameters.bind((), values)
        if tuple(bound) == parameters.names[: len(bound)]:
            positional = len(bound) if set(bound) == set(parameters.required) else 0
    elif len(values) > len(parameters.required) > 0 and set(parameters.required) <= set(values):
        bound, positional = parameters.bind(
            (), {name: values[name] for name in parameters.names if name in values}
        )
    else:
        spare = iter(value for root, value in values.items() if root not in parameters.names[: len(values)])
        ordered = [
            values[name] if name in values else next(spare) for name in parameters.names[: len(values)]
        ]
        bound, positional = parameters.bind([*ordered, *spare], {})
    tree = input_tree(bound)
    found = {name: leaf.key for name, leaf in tree.flatten(bound).items()}
    if keep_names:
        taken: set[str] = set()
        renamed = {name: identifier(key, taken, "input") for name, key in found.items()}
        return renamed_tree(tree, renamed), positional, {renamed[name]: key for name, key in found.items()}
    return tree, positional, found


class _Key:
    """Stands where a tensor will, while keys are arranged."""

    shape = ()

    def __init__(self, key: str) -> None:
        self.key = key


def _listed(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if all(key.isdecimal() for key in value):
        return [_listed(value[key]) for key in sorted(value, key=int)]
    return {key: _listed(item) for key, item in value.items()}


def input_tree(bound: dict[str, Any]) -> Tree:
    try:
        tree = describe(bound, "input", set())
    except TypeError as error:
        raise MobilepackError(
            f"The input {error}. Pass tensors, or tuples, lists or dicts of them."
        ) from None
    if not tree.names:
        raise MobilepackError("The samples hold no tensor. Pass a list of input tuples, as in [(x,), (y,)].")
    return tree


def renamed_tree(tree: Tree, names: Mapping[str, str]) -> Tree:
    children = tuple(renamed_tree(child, names) for child in tree.children)
    return tree.model_copy(update={"name": names.get(tree.name or "", tree.name), "children": children})
