"""One operator call of the graph being padded, and the table of rules."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.fx import Node

from mobilepack.capture.padded.values import Padded, Rows, lift


@dataclass
class Shared:
    """What all calls of a graph have in common."""

    conditions: list[Tensor]
    """The answer is right only if all hold."""
    selections: dict[Any, Rows]
    """The rows that each mask selects, so that tensors selected by one mask line up."""
    notes: list[str]


@dataclass
class Call:
    node: Node
    arguments: dict[str, Any]
    """By the schema's names, defaults included."""
    shared: Shared

    @property
    def operator(self) -> Any:
        return self.node.target

    @property
    def name(self) -> str:
        return str(self.operator._opname)

    @property
    def subject(self) -> Padded:
        """The first argument."""
        return lift(next(iter(self.arguments.values())))

    @property
    def expected(self) -> Any:
        """The result as export saw it, with symbolic sizes."""
        return self.node.meta["val"]

    def dims(self) -> list[int]:
        """The axes that the operator works along."""
        rank, dim = self.subject.data.dim(), self.arguments.get("dim")
        listed = [dim] if isinstance(dim, int) else dim or range(rank)
        return [axis % max(rank, 1) for axis in listed]

    def run(self, first: Any = None, **changes: Any) -> Any:
        """The operator itself, on the data."""
        arguments = self.arguments | changes
        if first is not None:
            arguments[next(iter(arguments))] = first
        plain = torch.fx.node.map_aggregate(
            arguments, lambda value: value.data if isinstance(value, Padded) else value
        )
        keywords = {argument.name for argument in self.operator._schema.arguments if argument.kwarg_only}
        return self.operator(
            *(value for name, value in plain.items() if name not in keywords),
            **{name: value for name, value in plain.items() if name in keywords},
        )


Rule = Callable[[Call], Any]
RULES: dict[str, Rule] = {}


def rule(names: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return register
