"""The optimizer's plan for ExecuTorch, in the patterns that its XNNPACK partitioner takes as int8 operators."""

from mobilepack.core.model import Exported, ExportRequest
from mobilepack.formats.executorch.export import write
from mobilepack.formats.planned import SignedLowering


def export(request: ExportRequest) -> Exported:
    lowered = SignedLowering(request).lowered()
    assert lowered.captured.program
    return write(lowered.captured.program, lowered)
