"""Finding the one operator of a failing module that a format refuses, by trying each alone."""

import re
import time
from collections.abc import Callable
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from mobilepack.capture import lines
from mobilepack.capture.proof import tensors
from mobilepack.capture.routes import Captures
from mobilepack.core.errors import MobilepackError
from mobilepack.core.model import Subject
from mobilepack.source.subject import from_module

_OPERATOR = re.compile(r"\b(?:(?:aten|prim|torchvision)::|aten\.|torchvision\.(?!ops))\w+")


def find(
    subject: Subject, failure: str, converts: Callable[[Subject], str | None], deadline: float
) -> tuple[str | None, lines.Line | None]:
    named = _OPERATOR.search(failure)
    try:
        program: Any = Captures(subject).get("export").program
    except MobilepackError:
        return named and named[0], None
    interpreter = torch.fx.Interpreter(program.module(check_guards=False), garbage_collect_values=False)
    with torch.no_grad():
        interpreter.run(*tensors(subject.cases[0].inputs), enable_io_processing=False)

    first_uses: dict[Any, Node] = {}
    for node in interpreter.graph.nodes:
        if isinstance(node.target, torch._ops.OpOverload):
            first_uses.setdefault(node.target, node)
    words = set(re.findall(r"\w+", failure.lower()))
    for target, node in sorted(first_uses.items(), key=lambda pair: pair[0]._opname.lower() not in words):
        if time.monotonic() > deadline:
            break
        alone = _Alone(node, interpreter.env)
        try:
            trial = from_module(alone, tuple(interpreter.env[other] for other in alone.inputs()))
        except MobilepackError:  # it takes or gives no tensor
            continue
        if converts(trial):
            return target.name(), lines.of_node(node)
    quoted = [node for target, node in first_uses.items() if named and named[0].endswith(target._opname)]
    return named and named[0], lines.of_node(quoted[0]) if quoted else None


class _Alone(torch.nn.Module):
    """One call of one operator. Weights stay constants, as converters need some to be."""

    def __init__(self, node: Node, values: dict[Node, Any]) -> None:
        super().__init__()
        varying = [
            one for one in node.all_input_nodes if one.op != "get_attr" and torch.is_tensor(values[one])
        ]
        # In closures, which export and TorchScript leave alone.
        self.inputs: Callable[[], list[Node]] = lambda: varying
        self.call: Callable[[dict[Node, Any]], Any] = lambda given: node.target(  # type: ignore[operator]
            *map_arg(node.args, lambda one: given.get(one, values[one])),
            **map_arg(node.kwargs, lambda one: given.get(one, values[one])),
        )

    def forward(self, *inputs: torch.Tensor) -> Any:
        return self.call(dict(zip(self.inputs(), inputs, strict=True)))
