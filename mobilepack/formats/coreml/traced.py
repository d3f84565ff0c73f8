"""TorchScript to MIL, through coremltools' own converter: the route for what torch.export cannot capture."""

from typing import Any

import torch

from mobilepack.core.model import Captured
from mobilepack.core.signature import Signature
from mobilepack.formats.coreml.tools import ct


class _Interface(torch.nn.Module):
    """The model behind the types, shapes and image layout that Core ML has."""

    def __init__(self, script: torch.nn.Module, signature: Signature) -> None:
        super().__init__()
        self.script, self.signature = script, signature

    def forward(self, *stored: torch.Tensor) -> tuple[torch.Tensor, ...]:
        inputs = []
        for tensor, spec in zip(stored, self.signature.inputs, strict=True):
            if spec.role == "pixels":  # whole numbers already; the model's first step makes them floats
                inputs.append(tensor.permute(0, 2, 3, 1))
            else:
                inputs.append((tensor if spec.shape else tensor[0]).to(getattr(torch, spec.dtype)))
        return tuple(
            (tensor if spec.shape else tensor.unsqueeze(0)).to(getattr(torch, spec.file_dtype))
            for tensor, spec in zip(self.script(*inputs), self.signature.outputs, strict=True)
        )


def convert(captured: Captured, signature: Signature, inputs: list[Any], target: Any, skip: set[str]) -> Any:
    """A float32 program, after coremltools' usual passes but for `skip`."""
    assert captured.script is not None
    example = tuple(
        tensor.permute(0, 3, 1, 2).float()
        if spec.role == "pixels"
        else torch.atleast_1d(tensor).to(getattr(torch, spec.file_dtype))
        for tensor, spec in zip(captured.example, signature.inputs, strict=True)
    )
    with torch.no_grad():
        script = torch.jit.trace(_Interface(captured.script, signature).eval(), example, check_trace=False)
    pipeline = ct.PassPipeline()
    pipeline.remove_passes(skip)
    return ct.convert(
        torch.jit.freeze(script, optimize_numerics=False),  # which inlines the inner module's calls
        source="pytorch",
        convert_to="milinternal",
        inputs=inputs,
        outputs=[ct.TensorType(spec.name) for spec in signature.outputs],
        minimum_deployment_target=target,
        compute_precision=ct.precision.FLOAT32,
        pass_pipeline=pipeline,
    )
