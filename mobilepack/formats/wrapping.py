"""A TorchScript model behind the interface that a format needs."""

from collections.abc import Callable
from typing import Any

import torch

from mobilepack.core.signature import Signature, TensorSpec

Adapter = Callable[[TensorSpec], str]
"""The method calls that adapt one tensor, as source text."""

# TorchScript's own numbers, which no input's name can shadow.
_TYPES = ("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64")
_TYPE_CODES = {**{name: code for code, name in enumerate(_TYPES)}, "bool": 11}
_DEEPEST_CALL = 64  # a bound, since calls into C++ classes are never inlined


def wrap(
    script: torch.jit.ScriptModule, signature: Signature, entering: Adapter, leaving: Adapter
) -> torch.jit.ScriptModule:
    """Takes and gives the stored types, under the signature's names. A single output comes bare."""

    def typed(spec: TensorSpec, dtype: str) -> str:
        return f".to({_TYPE_CODES[dtype]})" if spec.stored_dtype else ""

    inputs = (f"{spec.name}{entering(spec)}{typed(spec, spec.dtype)}" for spec in signature.inputs)
    outputs = (f"_{spec.name}{typed(spec, spec.file_dtype)}{leaving(spec)}" for spec in signature.outputs)
    source = (
        f"def forward(self, {', '.join(spec.name for spec in signature.inputs)}):\n"
        f"    {''.join(f'_{spec.name}, ' for spec in signature.outputs)}= self.flat({', '.join(inputs)})\n"
        f"    return {', '.join(outputs)}\n"
    )

    class Model(torch.jit.ScriptModule):  # local, since `define` adds the method to the class
        def __init__(self) -> None:
            super().__init__()
            self.flat = script
            self.training = False
            self.define(source)

    model = Model()
    # Code that has been run unoptimized is inlined one level at a time, and converters inline only once.
    for _ in range(_DEEPEST_CALL):
        graph: Any = model.graph
        if not (graph.findNode("prim::CallMethod") or graph.findNode("prim::CallFunction")):
            break
        torch._C._jit_pass_inline(model.graph)
    return model
