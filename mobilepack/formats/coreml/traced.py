"""TorchScript to MIL, through coremltools' own converter: the route for what torch.export cannot capture."""

from typing import Any

from mobilepack.core.model import Captured
from mobilepack.core.signature import Signature, TensorSpec
from mobilepack.formats.coreml.tools import ct
from mobilepack.formats.wrapping import wrap


def convert(captured: Captured, signature: Signature, inputs: list[Any], target: Any, skip: set[str]) -> Any:
    """A float32 program, after coremltools' usual passes but for `skip`."""
    assert captured.script is not None
    script = wrap(captured.script, signature, _entering, lambda spec: "" if spec.shape else ".unsqueeze(0)")
    pipeline = ct.PassPipeline()
    pipeline.remove_passes(skip)
    return ct.convert(
        script,
        source="pytorch",
        convert_to="milinternal",
        inputs=inputs,
        outputs=[ct.TensorType(spec.name) for spec in signature.outputs],
        minimum_deployment_target=target,
        compute_precision=ct.precision.FLOAT32,
        pass_pipeline=pipeline,
    )


def _entering(spec: TensorSpec) -> str:
    if spec.role == "pixels":  # an image arrives as whole numbers in float32, channels first
        return ".permute(0, 2, 3, 1)"
    return "" if spec.shape else ".squeeze(0)"
