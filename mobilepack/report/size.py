"""The HTML page of `mobilepack size`."""

from pathlib import Path

from mobilepack.report import tables, treemap
from mobilepack.report.page import render
from mobilepack.report.treemap import Node
from mobilepack.sizing.package import leaves
from mobilepack.sizing.results import CATEGORIES, File, SizeReport
from mobilepack.sizing.units import readable


def write(report: SizeReport, destination: Path) -> None:
    files = [
        f for f in leaves(report.files) if f.ships and (report.abi is None or f.abi in (None, report.abi))
    ]
    parts = [
        Node(
            name,
            part.download_bytes,
            readable(part.download_bytes),
            name,
            [_node(f) for f in files if f.category == name],
        )
        for name, part in report.delivered.parts.items()
    ]
    page = render(
        "size.html",
        report=report,
        status=report.status,
        # A report travels, so it names the files and not the folders that they were in.
        name=Path(report.path).resolve().name,
        baseline_name=Path(report.baseline.path).resolve().name if report.baseline else "",
        categories=CATEGORIES,
        tiles=treemap.tiles(parts),
        tables=tables,
    )
    destination.parent.mkdir(parents=True, exist_ok=True)
    destination.write_bytes(page)


def _node(file: File) -> Node:
    inside = []
    if file.library:
        inside = [
            Node(s.name, s.bytes, f"{readable(s.bytes)} unpacked", file.category)
            for s in file.library.sections
        ]
    elif file.model:
        inside = treemap.layer_nodes(file.model, file.category)
    return Node(file.name, file.download_bytes, readable(file.download_bytes), file.category, inside)
