"""The parameters of a model's forward, and how given values are arranged into them."""

import inspect
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from mobilepack.core.errors import MobilepackError
from mobilepack.core.tree import Tree, describe, identifier

_ANSWERS = ("label", "labels", "target", "targets", "y")


@dataclass(frozen=True)
class Parameters:
    """The parameters of a model's forward."""

    names: tuple[str, ...]
    required: tuple[str, ...]
    takes_more: bool = False
    takes_keywords: bool = False
    positional_limit: int = sys.maxsize
    """How many may go by position. An exported program takes each argument only as it was first passed."""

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
            _positional_limit(model, named),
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
        return {**{name: bound[name] for name in self.names if name in bound}, **bound}, min(
            len(args), self.positional_limit
        )


def _positional_limit(model: Any, named: Sequence[inspect.Parameter]) -> int:
    if isinstance(model, torch.fx.GraphModule) and hasattr(model, "_in_spec"):
        program: Any = model
        return int(program._in_spec.child(0).num_children)
    return next((index for index, one in enumerate(named) if one.kind == one.KEYWORD_ONLY), sys.maxsize)


def arrange(
    parameters: Parameters, keys: Sequence[str], keep_names: bool = False
) -> tuple[Tree, int, dict[str, str]]:
    """Nest flat keys as forward's arguments: `boxes.0` is a list's entry, and `batch.image` a dict's.

    Returns the tree, how many arguments go by position, and the key of each flat name.
    """
    nested: dict[str, Any] = {}
    for key in keys:
        whole = identifier(key, set(), "input")  # ONNX files have inputs named like input.1
        *path, last = [whole] if whole in parameters.names else key.split(".")
        level = nested
        for word in path:
            level = level.setdefault(word, {})
        level[last] = _Key(key)
    bound, positional = _bound(parameters, {root: _listed(value) for root, value in nested.items()})
    tree = input_tree(bound)
    found = {name: leaf.key for name, leaf in tree.flatten(bound).items()}
    if keep_names:
        taken: set[str] = set()
        renamed = {name: identifier(key, taken, "input") for name, key in found.items()}
        return renamed_tree(tree, renamed), positional, {renamed[name]: key for name, key in found.items()}
    return tree, positional, found


def _bound(parameters: Parameters, values: dict[str, Any]) -> tuple[dict[str, Any], int]:
    """By name where the names settle it, and otherwise by order."""
    required = parameters.required
    if len(values) > max(len(required), 1):  # cases are often saved with their right answers
        values = {name: value for name, value in values.items() if name not in _ANSWERS or name in required}
    named = {name: values[name] for name in parameters.names if name in values}
    if not named or not set(required) <= set(named):
        places = parameters.names[: len(values)]
        spare = iter(value for name, value in values.items() if name not in places)
        ordered = [values[name] if name in values else next(spare) for name in places]
        return parameters.bind([*ordered, *spare], {})
    unknown = [name for name in values if name not in named]
    optional = [name for name in parameters.names if name not in named]
    if unknown and optional:  # it may be one of those under another name, or no input at all
        raise MobilepackError(
            f"The model has no input named '{unknown[0]}'. Remove it, or name it after one of {optional}."
        )
    return named, min(len(required), parameters.positional_limit)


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
