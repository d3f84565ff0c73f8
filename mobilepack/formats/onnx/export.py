"""Writes the .ort file."""

import ast
from pathlib import Path

import onnx_ir as ir

from mobilepack.core.errors import ConversionFailed
from mobilepack.core.model import Exported, ExportRequest
from mobilepack.core.process import run_tool
from mobilepack.formats.onnx import releases
from mobilepack.formats.onnx.convert import to_onnx
from mobilepack.runtimes.environments import python_for
from mobilepack.runtimes.session import worker_environment

_OPSET = 20  # the newest that both of torch's exporters write
_FUSIONS, _REWRITES = "ONNX Runtime's operator fusions", "constant and batch-norm folding"


def export(request: ExportRequest) -> Exported:
    python_for(releases.pin(request.runtime_version))  # find out now if it cannot be had
    opset = min(_OPSET, releases.limits(request.runtime_version)[0])
    model = to_onnx(request.captured, opset, optimize=_REWRITES not in request.dropped)
    layers = write(model, request)
    return Exported(request.captured.signature, layers=layers, passes=(_FUSIONS, _REWRITES))


def write(model: ir.Model, request: ExportRequest) -> dict[str, str]:
    """Save a graph as the request's .ort file. Returns the tensor that each module produces."""
    version = request.runtime_version
    highest_opset, highest_ir = releases.limits(version)
    if (opset := model.opset_imports.get("", 0)) > highest_opset:
        raise ConversionFailed(
            f"The model has opset {opset}, and ONNX Runtime {version} reads up to {highest_opset}. "
            "Pass a newer --runtime-version, or export the model at a lower opset."
        )
    model.ir_version = min(model.ir_version, highest_ir)
    layers = _layers(model.graph)
    _strip(model)
    if request.extras:
        request.extras.mkdir(exist_ok=True)
        ir.external_data.load_to_model(model)
        ir.save(model, request.extras / "plain.onnx")
    plain = request.scratch / "plain.onnx"
    ir.save(
        model, plain, external_data="plain.weights"
    )  # streamed, so the weights are never copied in memory
    level = (
        "ALL" if _FUSIONS not in request.dropped else "BASIC" if _REWRITES not in request.dropped else None
    )
    python = python_for(releases.pin(version))
    script = Path(__file__).with_name("to_ort.py")
    run_tool(
        [
            python,
            script,
            plain,
            request.model_path,
            f"ORT_ENABLE_{level}" if level else "ORT_DISABLE_ALL",
        ],
        failure=f"ONNX Runtime {version} refused the exported graph",
        error=ConversionFailed,
        env=worker_environment(python),
    )
    return layers


def _layers(graph: ir.Graph) -> dict[str, str]:
    """A module's last node gives its output. Where several modules end together, the innermost is named."""
    last: dict[str, str] = {}
    for node in graph:
        scopes = ast.literal_eval(node.metadata_props.get("pkg.torch.onnx.name_scopes", "[]"))
        for scope in reversed(scopes[:-1]):
            if scope.startswith("model.") and node.outputs[0].name:
                last.pop(scope.removeprefix("model."), None)
                last[scope.removeprefix("model.")] = node.outputs[0].name
    innermost = {tensor: module for module, tensor in reversed(last.items())}
    return {module: tensor for module, tensor in last.items() if innermost[tensor] == module}


def _strip(model: ir.Model) -> None:
    """The exporter records stack traces, with the user's paths and source lines, which must not ship."""
    for graph in model.graphs():
        values = [
            *graph.inputs,
            *graph.initializers.values(),
            *(value for node in graph for value in node.outputs),
        ]
        for item in (graph, *graph, *values):
            item.metadata_props.clear()
            item.doc_string = None
