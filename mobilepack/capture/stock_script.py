"""Replacing torchvision's operators in TorchScript, for a runtime that has only torch's own."""

from typing import Any

from mobilepack.capture.rewrites import regions
from mobilepack.source import torchscript

_STOCK = {"torchvision::nms": regions.nms, "torchvision::roi_align": regions.roi_align}


def replace_torchvision_ops(graph: Any) -> None:
    """In place, on a graph whose calls are inlined, as a frozen module's are."""
    for kind, function in _STOCK.items():
        for node in graph.findAllNodes(kind):
            with graph.insert_point_guard(node):
                [result] = graph.insertGraph(torchscript.script(function).inlined_graph, list(node.inputs()))
            node.output().replaceAllUsesWith(result)
            node.destroy()
