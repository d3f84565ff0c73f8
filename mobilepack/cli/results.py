"""Checks and bundles, as tables on the terminal."""

import shlex
from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from mobilepack.bundle.folder import APP_DIR, CASES_DIR, REPORT_FILE, Bundle
from mobilepack.core.results import Check, Comparison, Status
from mobilepack.sizing.units import readable

_STYLES = {"passed": "green", "failed": "bold red", "not run": "yellow"}
_PLACES = {
    "emulated": " (emulated)",
    "simulator": " (simulator)",
    "evaluated": " (program evaluated, not run by the vendor's runtime)",
}


def status_text(status: Status) -> Text:
    return Text(status, style=_STYLES[status])


def table(headers: Sequence[str], rows: Iterable[Sequence[str | Text | None]]) -> Table:
    """Columns that are empty in every row are left out."""
    rows = list(rows)
    kept = [index for index in range(len(headers)) if any(row[index] for row in rows)]
    result = Table(*(headers[index] for index in kept), box=None, padding=(0, 2, 0, 0), header_style="bold")
    for column in result.columns:
        column.overflow = "fold"
    for row in rows:
        result.add_row(
            *(Text(cell or "") if not isinstance(cell := row[index], Text) else cell for index in kept)
        )
    return result


def size(count: int | None) -> str | None:
    return None if count is None else readable(count)


def milliseconds(time: float | None) -> str | None:
    return None if time is None else f"{time:.3g} ms" if time < 1000 else f"{time:.0f} ms"


def show_checks(console: Console, checks: Sequence[Check]) -> None:
    def row(check: Check) -> list[str | Text | None]:
        judged = check.against_host or check.against_eager
        shares = [
            output.top1_agreement
            for output in (judged.outputs if judged else ())
            if output.top1_agreement is not None
        ]
        label = _PLACES.get(check.place, "")
        return [
            check.where + ("" if check.place in check.where else label),
            check.runtime,
            status_text(check.status),
            None if check.against_host else _error(check.against_eager),
            _error(check.against_host),
            f"{min(shares):.0%}" if shares else None,
            milliseconds(check.timings.median if check.timings else None),
            size(check.peak_memory_bytes) if check.place != "host" else None,
        ]

    headers = ("Where", "Runtime", "Result", "Export error", "Device error", "Same top-1", "Median", "Memory")
    console.print(table(headers, map(row, checks)))
    notes = (
        note
        for check in checks
        if (judged := check.against_host or check.against_eager)
        for note in judged.notes
    )
    show_notes(console, list(dict.fromkeys(notes))[:5])


def show_notes(console: Console, notes: Iterable[str]) -> None:
    for note in notes:
        console.print(f"Note: {note}", soft_wrap=True)


def show_bundle(console: Console, bundle: Bundle, unchanged: bool) -> None:
    record, signature = bundle.record, bundle.record.signature
    console.print(
        f"{bundle.path} {'is up to date' if unchanged else 'is built'}", style="bold", soft_wrap=True
    )
    ships = [record.model_file, *([f"{APP_DIR}/"] if (bundle.path / APP_DIR).exists() else [])]
    facts = {
        "model": f"{record.model_file}, {size(record.model_bytes)}; {size(record.download_bytes)} to download",
        "takes": ", ".join(map(str, signature.inputs)),
        "gives": ", ".join(map(str, signature.outputs)),
        "ship": f"{' and '.join(ships)}; never {CASES_DIR}/, which holds {len(record.cases)} cases from your data",
    }
    for name, text in facts.items():
        console.print(f"  {name:6} {text}", soft_wrap=True)
    console.print()
    if optimization := record.optimization:
        rows = (
            (
                row.label,
                size(row.download_bytes),
                milliseconds(row.latency_ms),
                f"{row.drop:.2f}",
                "chosen" * row.chosen,
            )
            for row in optimization.trade_offs
        )
        console.print(table(("Candidate", "Download", "Host time", "Drop", ""), rows))
        show_notes(console, (f"Drop is {optimization.measure}.", *optimization.notes))
        console.print()
    if record.choices:
        choices = (
            (
                row.format,
                size(row.download_bytes),
                milliseconds(row.latency_ms),
                row.timed_on,
                None if row.drop is None else f"{row.drop:.2f}",
                None if row.error is None else f"{row.error:.1e}",
                row.problem or "chosen" * row.chosen,
            )
            for row in record.choices
        )
        console.print(table(("Format", "Download", "Median", "Timed on", "Drop", "Error", ""), choices), "")
    show_checks(console, record.checks)
    show_notes(console, record.notes)


def show_next_steps(console: Console, bundle: Bundle) -> None:
    record, path = bundle.record, shlex.quote(str(bundle.path))
    sample = "PHOTO" if record.image else '"SOME TEXT"' if record.text else "INPUTS.npz"
    device = {"android": "arm64", "ios": "ios"}.get(record.platform)
    console.print(
        f"\nReport: {bundle.path / REPORT_FILE}\nNext:\n  mobilepack run {path} {sample}", soft_wrap=True
    )
    if device:
        console.print(f"  mobilepack verify {path} --device {device}", soft_wrap=True)


def _error(comparison: Comparison | None) -> str | None:
    return f"{max(comparison.cases.values()):.1e}" if comparison and comparison.cases else None
