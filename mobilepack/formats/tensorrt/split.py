"""Dividing a graph between the engine and, where TensorRT cannot run its end, a second model."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath

from onnx import NodeProto

from mobilepack.core.errors import ConversionFailed
from mobilepack.formats.tensorrt.batch import off_the_batch_axis
from mobilepack.formats.tensorrt.graph import Graph, Unsupported, reads, subgraphs
from mobilepack.formats.tensorrt.opsets import downgrade
from mobilepack.formats.tensorrt.releases import Release
from mobilepack.formats.tensorrt.rewrites import rewrite
from mobilepack.formats.tensorrt.support import check, has

_LAYERS = ("Conv", "ConvTranspose", "Gemm", "MatMul", "LSTM", "GRU", "RNN")
_FRAME = re.compile(r'File "([^"]+)", line (\d+)|^(\S[^\n(]*)\((\d+)\): ', re.MULTILINE)
_NOT_THE_USERS = re.compile(r"[/\\](torch|mobilepack)[/\\]|^<")


@dataclass(frozen=True)
class Division:
    engine: list[NodeProto]
    """In the release's opset."""
    made: set[str]
    """The graph's values that the engine computes."""
    rest: list[NodeProto]
    """In the graph's own opset. Empty if the engine runs everything."""
    obstacles: list[str]
    """What the release cannot run, each with its source line."""
    rewritten: list[str]


def divide(graph: Graph, release: Release) -> Division:
    lowered: dict[int, list[NodeProto]] = {}
    blamed: dict[str, str] = {}  # for each value beyond the engine, the first obstacle on the way to it
    obstacles: dict[str, None] = {}
    rewritten: dict[int, str] = {}
    for index, node in enumerate(graph.nodes):
        cause = next((blamed[name] for name in reads(node) if name in blamed), None)
        if cause is None:
            try:
                lowered[index] = _lower(node, graph, release)
                if not has(release, node.op_type) or (node.op_type == "Resize" and len(lowered[index]) > 1):
                    rewritten[index] = node.op_type
                continue
            except Unsupported as error:
                cause = f"{node.op_type} {error}{source_line(node)}"
                obstacles[cause] = None
        if _is_layer(node, graph):
            raise _refusal(release, cause)
        blamed.update(dict.fromkeys(node.output, cause))
    inside = _narrowest_cut(graph, list(lowered)) if obstacles else list(lowered)
    if not inside:
        raise _refusal(release, next(iter(obstacles)))
    rest = [graph.nodes[index] for index in sorted(set(range(len(graph.nodes))) - set(inside))]
    engine = [node for index in inside for node in lowered[index]]
    made = {name for index in inside for name in graph.nodes[index].output}
    return Division(
        engine, made, rest, list(obstacles), sorted({rewritten[i] for i in inside if i in rewritten})
    )


def source_line(node: NodeProto) -> str:
    """ " (FILE:LINE)" for the innermost frame of the user's own code, if the exporter recorded one."""
    trace = next((entry.value for entry in node.metadata_props if entry.key.endswith("stack_trace")), "")
    frames = [
        (found[1] or found[3], found[2] or found[4]) for found in _FRAME.finditer(trace or node.doc_string)
    ]
    if trace:  # Python's order. TorchScript puts the innermost frame first.
        frames.reverse()
    frame = next((frame for frame in frames if not _NOT_THE_USERS.search(frame[0])), None)
    return f" ({PurePath(frame[0]).name}:{frame[1]})" if frame else ""


def _lower(node: NodeProto, graph: Graph, release: Release) -> list[NodeProto]:
    if parts := rewrite(node, graph, release):
        try:
            return [new for part in parts for new in _lower(part, graph, release)]
        except Unsupported:
            check(node, graph, release)  # the reason that concerns the user's own operator, if there is one
            raise
    check(node, graph, release)
    parts = off_the_batch_axis(node, graph) if release.implicit_batch else [node]
    return [new for part in parts for new in downgrade(part, graph, release.opset)]


def _is_layer(node: NodeProto, graph: Graph) -> bool:
    """Whether it is part of the network proper, which would crawl on the board's CPU."""
    if any(_is_layer(inner, graph) for body in subgraphs(node) for inner in body.node):
        return True
    # Post-processing multiplies by constants too, but those do not vary in both directions as weights do.
    return node.op_type in _LAYERS and any(
        name in graph.weights and sum(size > 1 for size in graph.weights[name].dims) > 1
        for name in node.input
    )


def _narrowest_cut(graph: Graph, able: Sequence[int]) -> list[int]:
    """All the layers, and of the nodes after them as many as leave the fewest tensors to copy off the GPU."""
    wanted: set[str] = set()
    core: set[int] = set()
    for index in reversed(able):
        node = graph.nodes[index]
        if _is_layer(node, graph) or wanted.intersection(node.output):
            core.add(index)
            wanted.update(reads(node))
    order = [*sorted(core), *(index for index in able if index not in core)]
    readers = Counter([*graph.outputs, *(name for node in graph.nodes for name in reads(node))])
    crossing: set[str] = set()
    best = (len(readers) + 1, 0)
    for count, index in enumerate(order, 1):
        readers.subtract(reads(graph.nodes[index]))
        crossing = {name for name in (*crossing, *graph.nodes[index].output) if readers[name]}
        if (
            count >= len(core)
            and len(crossing) <= best[0]
            and all(graph.shape(n) is not None for n in crossing)
        ):
            best = (len(crossing), count)
    return order[: best[1]]


def _refusal(release: Release, cause: str) -> ConversionFailed:
    return ConversionFailed(
        f"{release} cannot run this model: {cause}, and it is not post-processing that could be split off. "
        "Change that line of the model, or give --runtime-version a later release."
    )
