"""A captured model to ONNX for one TensorRT release, with the script that builds its engine on the board."""

import json
import shutil
from collections.abc import Sequence
from pathlib import Path

import onnx
import onnx_ir
from onnx import NodeProto, helper

from mobilepack.core import progress
from mobilepack.core.errors import ConversionFailed
from mobilepack.core.model import Exported, ExportRequest
from mobilepack.formats.onnx.convert import to_onnx
from mobilepack.formats.tensorrt import POSTPROCESS_FILE, SCRIPT_FILE
from mobilepack.formats.tensorrt.batch import twin
from mobilepack.formats.tensorrt.boundary import narrow
from mobilepack.formats.tensorrt.graph import Graph, Unsupported, needed, reads, subgraphs
from mobilepack.formats.tensorrt.opsets import downgrade
from mobilepack.formats.tensorrt.releases import IR_OF_OPSET, Release, release
from mobilepack.formats.tensorrt.split import Division, divide

_SOURCE_OPSET = 18
_BOARD_OPSETS = (13, 15)
"""For the second file. The last ONNX Runtime for the TX2's and Nano's Python 3.6 reads up to opset 15."""
_OBSTACLES_SHOWN = 3


def export(request: ExportRequest) -> Exported:
    target, signature = release(request.runtime_version), request.captured.signature
    if target.implicit_batch and signature.axes:
        raise ConversionFailed(
            f"{target} takes only fixed shapes, and axis '{next(iter(signature.axes))}' is dynamic. "
            "Give --input a fixed size, or --runtime-version 7.0 or later."
        )
    model = onnx_ir.to_proto(to_onnx(request.captured, _SOURCE_OPSET))
    progress.report(f"Rewriting for {target}")
    inputs, outputs, notes = write(model, target, request.model_path)
    return Exported(signature.stored_as(inputs, outputs), notes)


def write(
    model: onnx.ModelProto, target: Release, path: Path
) -> tuple[dict[str, str], dict[str, str], tuple[str, ...]]:
    """Write the bundle's files. Returns the input types and output types that were changed, and notes."""
    if any(entry.domain in ("", "ai.onnx") and entry.version < _SOURCE_OPSET for entry in model.opset_import):
        model = onnx.version_converter.convert_version(model, _SOURCE_OPSET)
    graph = Graph(model)
    input_types, output_types = narrow(graph, target)
    parts = divide(graph, target)
    wanted = dict.fromkeys([*graph.outputs, *(name for node in parts.rest for name in reads(node))])
    crossing = [name for name in wanted if name in parts.made]
    if target.implicit_batch:
        engine = _with_implicit_batch(graph, parts.engine, crossing, target.opset)
    else:
        engine = _model(graph, parts.engine, graph.inputs, crossing, target.opset)
    onnx.save(engine, path)
    (path.parent / SCRIPT_FILE).parent.mkdir(exist_ok=True)
    shutil.copyfile(Path(__file__).with_name("run_on_board.py"), path.parent / SCRIPT_FILE)

    notes = [f"The ONNX is opset {target.opset}, IR {engine.ir_version}, for {target}."]
    if parts.rewritten:
        notes.append(f"Rewritten with operators that {target} has: {', '.join(parts.rewritten)}.")
    if parts.rest:
        notes.append(_write_rest(graph, parts, crossing, target, path.parent / POSTPROCESS_FILE))
    return input_types, output_types, tuple(notes)


def _with_implicit_batch(
    graph: Graph, nodes: Sequence[NodeProto], outputs: Sequence[str], opset: int
) -> onnx.ModelProto:
    inputs = [name for name in graph.inputs if any(twin(graph, name) in node.input for node in nodes)]
    takes, gives = ([twin(graph, name) for name in side] for side in (inputs, outputs))
    model = _model(graph, nodes, takes, gives, opset)
    # The twins at the engine's ends take over their values' names. The bytes are the same.
    names = {twin(graph, name): name for name in (*inputs, *outputs) if twin(graph, name) != name}
    for value in (*model.graph.input, *model.graph.output):
        value.name = names.get(value.name, value.name)
    for side in (side for node in model.graph.node for side in (node.input, node.output)):
        side[:] = [names.get(name, name) for name in side]
    if names:
        shapes = {name: graph.fixed_shape(name) for name in names.values()}
        helper.set_model_props(model, {"shapes_without_batch": json.dumps(shapes)})
    # This parser finds a weight only if it is listed as an input too.
    model.graph.input.extend(
        helper.make_value_info(w.name, graph.types[w.name]) for w in model.graph.initializer
    )
    return model


def _write_rest(graph: Graph, parts: Division, crossing: list[str], target: Release, path: Path) -> str:
    nodes, opset = parts.rest, graph.opset
    for earlier in _BOARD_OPSETS:
        try:
            nodes, opset = [new for node in parts.rest for new in downgrade(node, graph, earlier)], earlier
            break
        except Unsupported:
            continue
    outputs = [name for name in graph.outputs if name not in crossing]
    onnx.save(_model(graph, nodes, [*graph.inputs, *crossing], outputs, opset), path)
    more = len(parts.obstacles) - _OBSTACLES_SHOWN
    reasons = "; ".join(parts.obstacles[:_OBSTACLES_SHOWN]) + (f"; and {more} more" if more > 0 else "")
    return (
        f"{target} cannot run the model's last steps ({reasons}), so they are in {POSTPROCESS_FILE} "
        f"(opset {opset}), which runs on ONNX Runtime after the engine. Parity covers both files."
    )


def _model(
    graph: Graph, nodes: Sequence[NodeProto], inputs: Sequence[str], outputs: Sequence[str], opset: int
) -> onnx.ModelProto:
    nodes = needed(nodes, outputs)
    used = dict.fromkeys(name for node in nodes for name in reads(node))
    ends = [
        [helper.make_value_info(name, graph.types[name]) for name in names]
        for names in ([name for name in inputs if name in used], outputs)
    ]
    weights = [graph.weights[name] for name in used if name in graph.weights]
    model = helper.make_model(
        helper.make_graph(nodes, "model", ends[0], ends[1], weights),
        opset_imports=[helper.make_opsetid("", opset)],
        ir_version=IR_OF_OPSET.get(opset) or helper.find_min_ir_version_for([helper.make_opsetid("", opset)]),
        producer_name="mobilepack",
    )
    _strip(model.graph, "")
    return model


def _strip(graph: onnx.GraphProto, prefix: str) -> None:
    """Drop the exporter's notes, which hold the user's paths, and give each node the name its layer will have."""
    for index, node in enumerate(graph.node):
        node.name = f"{prefix}{node.op_type}_{index}"
        for number, body in enumerate(subgraphs(node)):
            _strip(body, f"{node.name}_{number}_")
    for part in (graph, *graph.node, *graph.initializer, *graph.input, *graph.output, *graph.value_info):
        part.ClearField("doc_string")
        part.ClearField("metadata_props")
