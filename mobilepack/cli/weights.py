"""Size reports and inspections on the terminal. Names come from files, so none is printed raw."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

from rich.console import Console
from rich.padding import Padding
from rich.text import Text

from mobilepack.cli.results import show_checks, show_notes, status_text, table
from mobilepack.report import tables
from mobilepack.sizing.results import Finding, SizeReport
from mobilepack.sizing.units import printable, readable

if TYPE_CHECKING:
    from mobilepack.pipeline.inspect import Inspection

_LISTED = 24


def show_size(console: Console, report: SizeReport) -> None:
    console.print(
        Text.assemble((printable(report.path), "bold"), " ", status_text(report.status)), soft_wrap=True
    )
    console.print(printable(tables.headline(report)), soft_wrap=True)
    for each in (
        tables.split_table(report),
        *tables.outlook_table(report),
        *tables.content_tables(report),
        *tables.diff_tables(report),
    ):
        _show_table(console, each)
    if report.savings:
        console.print("\nSavings", style="bold")
    for saving in report.savings:
        _show_finding(console, Text(f"{readable(saving.download_bytes)}, {saving.basis}:", "green"), saving)
    if report.problems:
        console.print("\nProblems", style="bold")
    for problem in report.problems:
        _show_finding(
            console, Text("Fails:", "bold red") if problem.fails else Text("Warning:", "yellow"), problem
        )
    if notes := tables.footnotes(report):
        console.print()
        show_notes(console, notes)


def show_inspection(console: Console, inspection: Inspection) -> None:
    console.print(
        printable(f"{inspection.path}: {inspection.kind}, {readable(inspection.bytes)}"),
        style="bold",
        soft_wrap=True,
    )
    record = inspection.bundle
    lines = [
        (
            "bundle",
            f"{record.name}, for {record.runtime} {record.runtime_version} on {record.platform}"
            if record
            else "",
        ),
        ("written by", inspection.writer or ""),
        ("versions", _listed(f"{name} {number}" for name, number in inspection.versions.items())),
        ("takes", _listed(map(str, record.signature.inputs if record else inspection.inputs))),
        ("gives", _listed(map(str, record.signature.outputs if record else inspection.outputs))),
        ("operators", _listed(inspection.operators)),
        ("other files", _listed(name for name, least in inspection.companions.items() if least)),
    ]
    for support in inspection.runtimes:
        why = f" ({_listed(str(need) for need in support.needs if need.certain)})" if support.needs else ""
        lines.append(("loads on", support.releases + why))
    for name, text in lines:
        if text:
            console.print(f"  {name:11} {printable(text)}", soft_wrap=True)
    if inspection.weight_types:
        _show_table(console, tables.layer_table(inspection))
    console.print()
    if record and record.checks:
        show_checks(console, record.checks)
        for check in record.checks:
            judged = check.against_host or check.against_eager
            show_notes(console, map(printable, (*(judged.problems if judged else ()), *check.causes)))
    show_notes(console, map(printable, inspection.notes))


def _listed(texts: Iterable[str]) -> str:
    every = list(texts)
    return ", ".join(every[:_LISTED]) + (f" and {len(every) - _LISTED} more" if len(every) > _LISTED else "")


def _show_table(console: Console, source: tables.Table) -> None:
    console.print("\n" + printable(f"{source.title} {source.subject}".strip()), style="bold", soft_wrap=True)
    drawn = table(source.headers, ([printable(cell) for cell in row] for row in source.rows))
    for column in drawn.columns:
        column.header_style = "dim"
        if column.header in source.headers[source.texts :]:
            column.justify, column.no_wrap = "right", True
    console.print(Padding(drawn, (0, 0, 0, 2), expand=False))


def _show_finding(console: Console, label: Text, finding: Finding) -> None:
    console.print(Text.assemble("  ", label, " ", printable(finding.message)), soft_wrap=True)
    names, more = tables.some_files(finding)
    for name in filter(None, (*names, more)):
        console.print(f"      {printable(name)}", style="dim", soft_wrap=True)
