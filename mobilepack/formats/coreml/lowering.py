"""The optimizer's plan for Core ML: int8 weights that it expands itself, or float16 arithmetic."""

from mobilepack.core.model import Exported, ExportRequest
from mobilepack.formats.coreml.export import write
from mobilepack.formats.planned import Lowering


def export(request: ExportRequest) -> Exported:
    lowering = Lowering(request)
    return write(lowering.lowered(), half=lowering.plan.half_arithmetic)
