"""Questions that every user of an exported program has."""

from collections.abc import Iterator
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves

from mobilepack.capture.proof import Run


def varying_nodes(program: ExportedProgram) -> Iterator[torch.fx.Node]:
    """The nodes that give a number, or a tensor of a shape, that depends on the input's values."""
    for node in program.graph.nodes:
        values = tree_leaves(node.meta.get("val"))
        symbolic = torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool
        if any(isinstance(value, symbolic) and free_unbacked_symbols(value) for value in values):
            yield node


def varies(program: ExportedProgram) -> bool:
    """Whether a runtime must size its tensors as it goes. If it cannot, it needs the route `padded`."""
    return any(varying_nodes(program))


def runner(program: ExportedProgram) -> Run:
    """Runs the graph itself. `program.module()` would copy it, and refuse sizes that need checking."""
    state: dict[Any, Any] = {**program.state_dict, **program.constants}
    signature = program.graph_signature

    def run(*inputs: torch.Tensor) -> list[torch.Tensor]:
        given = iter(inputs)
        arguments = [
            next(given) if spec.kind == InputKind.USER_INPUT else state[spec.target]
            for spec in signature.input_specs
        ]
        outputs = zip(signature.output_specs, program.graph_module(*arguments), strict=True)
        return [output for spec, output in outputs if spec.kind == OutputKind.USER_OUTPUT]

    return run
