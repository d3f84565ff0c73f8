"""Questions that every user of an exported program has."""

from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind, OutputKind
from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols
from torch.utils._pytree import tree_leaves

from mobilepack.capture.proof import Run


def depends_on_data(value: Any) -> bool:
    """Whether a node's `val` holds a number, or a tensor of a shape, that depends on the input's values."""
    symbolic = torch.Tensor | torch.SymInt | torch.SymFloat | torch.SymBool
    return any(isinstance(leaf, symbolic) and free_unbacked_symbols(leaf) for leaf in tree_leaves(value))


def varies(program: ExportedProgram) -> bool:
    """Whether a runtime must size its tensors as it goes. If it cannot, it needs the route `padded`."""
    return any(depends_on_data(node.meta.get("val")) for node in program.graph.nodes)


def recurs_freely(node: torch.fx.Node) -> bool:
    """Whether the node is a recurrent layer over a dynamic axis, which cannot be unrolled but by the route `padded`."""
    if getattr(node.target, "_opname", None) not in ("lstm", "gru", "rnn_tanh", "rnn_relu"):
        return False
    return not isinstance(node.meta["val"][0].shape[int(bool(node.args[-1]))], int)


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
