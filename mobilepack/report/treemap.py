"""Laying out a tree of sizes as nested rectangles."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import squarify

from mobilepack.formats.facts import ModelFacts
from mobilepack.sizing.units import readable

WIDTH, HEIGHT = 1000, 320
_HEADING = 20
_SMALLEST_AREA = 150  # smaller tiles are pooled, which bounds the page whatever the number of files


@dataclass(frozen=True)
class Node:
    name: str
    weight: float
    caption: str
    """The size in words. It differs from `weight` inside a file, whose parts are known only unpacked."""
    tone: str
    children: Sequence["Node"] = field(default=())


@dataclass(frozen=True)
class Tile:
    node: Node
    left: float
    top: float
    width: float
    height: float
    """All four as shares of the whole map."""
    frame: bool
    labelled: bool


def tiles(nodes: Sequence[Node]) -> list[Tile]:
    return list(_place(nodes, 0, 0, WIDTH, HEIGHT))


def layer_nodes(model: ModelFacts, tone: str | None = None) -> list[Node]:
    """A model's layers, coloured by weight type unless given a tone."""
    return [
        Node(
            layer.name,
            layer.bytes,
            f"{readable(layer.bytes)} {layer.dtype or ''}",
            tone or tone_of(layer.dtype),
        )
        for layer in model.layers
    ]


def tone_of(dtype: str | None) -> str:
    if dtype in (None, "untyped"):
        return "resources"
    return "models" if dtype == "float32" else "code" if "float" in str(dtype) else "runtime"


def _place(nodes: Sequence[Node], x: float, y: float, width: float, height: float) -> Iterator[Tile]:
    nodes = [node for node in nodes if node.weight > 0]
    if not nodes:
        return
    least = sum(node.weight for node in nodes) * _SMALLEST_AREA / (width * height)
    if len(small := [node for node in nodes if node.weight < least]) > 1:
        rest = Node(f"{len(small):,} smaller", sum(node.weight for node in small), "", small[0].tone)
        nodes = [*(node for node in nodes if node.weight >= least), rest]
    nodes.sort(key=lambda node: -node.weight)
    areas = squarify.normalize_sizes([node.weight for node in nodes], width, height)
    for node, box in zip(nodes, squarify.squarify(areas, x, y, width, height), strict=True):
        left, top, across, down = box["x"], box["y"], box["dx"], box["dy"]
        frame = bool(node.children) and across > 90 and down > 3 * _HEADING
        labelled = across > 56 and down > 32
        yield Tile(node, left / WIDTH, top / HEIGHT, across / WIDTH, down / HEIGHT, frame, labelled)
        if frame:
            yield from _place(node.children, left + 3, top + _HEADING, across - 6, down - _HEADING - 3)
