"""Making ONNX's NonMaxSuppression answer as torchvision's does, and as soon as it can."""

import onnx_ir as ir


def flatten_inverted_boxes(model: ir.Model) -> None:
    """ONNX swaps the corners of a box that ends before it starts. To torchvision such a box overlaps nothing."""
    found = [node for node in model.graph.all_nodes() if node.op_type == "NonMaxSuppression"]
    for number, node in enumerate(found):
        boxes = node.inputs[0]
        corner = ir.node("Constant", [], {"value": ir.tensor([0, 1, 0, 1], ir.DataType.INT64)})
        starts = ir.node("Gather", [boxes, corner.outputs[0]], {"axis": 2})
        upright = ir.node("Max", [boxes, starts.outputs[0]])
        for added in (corner, starts, upright):
            added.name = added.outputs[0].name = f"nms_{number}/{added.op_type}"
        node.prepend([corner, starts, upright])
        node.replace_input_with(0, upright.outputs[0])


def stop_early(graph: ir.Graph) -> None:
    """Turn `nms(...)[:k]` into NMS's own limit. Without one it works through every candidate, in quadratic time."""
    for node in graph:
        if node.op_type != "NonMaxSuppression":
            continue
        columns = _only_user(node, "Slice")
        flat = columns and _only_user(columns, "Reshape")
        cut = flat and _only_user(flat, "Slice")
        if cut and _number(cut, 1) == 0 and (limit := _number(cut, 2)) and limit > 0:
            node.replace_input_with(2, cut.inputs[2])


def _only_user(node: ir.Node, kind: str) -> ir.Node | None:
    users = node.outputs[0].consumers()
    alone = len(users) == 1 and not node.outputs[0].is_graph_output()
    return users[0] if alone and users[0].op_type == kind else None


def _number(node: ir.Node, index: int) -> int | None:
    """Only an initializer is sure to be defined before the NMS."""
    value = node.inputs[index]
    tensor = value.const_value if value is not None and value.is_initializer() else None
    return int(tensor.numpy().item()) if tensor is not None and tensor.size == 1 else None
