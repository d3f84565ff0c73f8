"""The tables of a size report and of an inspection, as text. Each output only has to draw them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mobilepack.formats.facts import ModelFacts
from mobilepack.sizing.results import CATEGORIES, Change, File, Finding, Found, SizeReport, Split
from mobilepack.sizing.units import readable

_ROWS = 8
_OPENED = 2


@dataclass(frozen=True)
class Table:
    title: str
    headers: Sequence[str]
    rows: Sequence[Sequence[str]]
    texts: int = 1
    """How many columns, from the left, hold text. The others hold figures."""
    named: bool = False
    """Whether the first column holds names from the file."""
    subject: str = ""
    """The name that follows the title."""
    detail: bool = False


def headline(report: SizeReport) -> str:
    about = "about " if report.estimated else ""
    whose = f" for {report.abi}, the largest ABI" if report.abi else ""
    download, installed = readable(report.download_bytes), readable(report.installed_bytes)
    text = f"{about}{download} to download and {installed} installed{whose}."
    if report.baseline:
        text += f" The download changed by {readable(report.baseline.download_change_bytes, signed=True)}."
    if report.budget_bytes is not None:
        text += f" The budget is {readable(report.budget_bytes)}."
    return f"{report.kind[0].upper()}{report.kind[1:]}: {text}"


def footnotes(report: SizeReport) -> list[str]:
    notes = []
    if report.estimated:
        notes.append(
            "Uncompressed files were sampled to estimate their download. --exact deflates all of them."
        )
    if left_out := sum(file.packed_bytes for file in report.files if not file.ships):
        notes.append(f"{readable(left_out)} of it never reaches a device, and is left out of these figures.")
    return notes


def some_files(finding: Finding) -> tuple[Sequence[str], str]:
    """The names to show, and words for the rest."""
    more = len(finding.files) - _ROWS
    return finding.files[:_ROWS], f"and {more:,} more" if more > 0 else ""


def splits(report: SizeReport) -> dict[str, Split]:
    if len(report.abis) < 2:
        return {next(iter(report.abis), "all"): report.total}
    return {"all ABIs": report.total} | report.abis


def split_table(report: SizeReport) -> Table:
    rows = [
        (
            name,
            *(readable(part.download_bytes) for part in (*split.parts.values(), split)),
            readable(split.installed_bytes),
        )
        for name, split in splits(report).items()
    ]
    return Table("Size by ABI", ("ABI", *map(str.capitalize, CATEGORIES), "Download", "Installed"), rows)


def outlook_table(report: SizeReport) -> Iterator[Table]:
    rows = []
    for stage in report.outlook:
        basis = "measured" if stage.runtime_measured or stage.runtime_bytes == 0 else "estimated"
        runtime = "unknown" if stage.runtime_bytes is None else f"{readable(stage.runtime_bytes)} {basis}"
        rows.append((stage.label, readable(stage.model_bytes), runtime, readable(stage.download_bytes)))
    if rows:
        yield Table("With a runtime", ("Download for arm64", "Model", "Runtime", "Together"), rows)


def diff_tables(report: SizeReport) -> Iterator[Table]:
    def rows(changes: Sequence[Change]) -> list[tuple[str, ...]]:
        return [
            (c.name, readable(c.before_bytes), readable(c.after_bytes), readable(c.change, True))
            for c in changes
        ]

    if diff := report.baseline:
        figures = ("Before", "After", "Change")
        yield Table(
            "Against",
            ("Part", *figures),
            rows([*diff.parts, diff.download, diff.installed]),
            subject=diff.path,
        )
        if diff.files:
            yield Table("Largest changes", ("File", *figures), rows(diff.files[:_ROWS]), named=True)


def content_tables(report: SizeReport) -> Iterator[Table]:
    def found(one: Found) -> tuple[str, ...]:
        return one.file, one.what, "" if one.download_bytes is None else readable(one.download_bytes)

    recognized = sorted((*report.runtimes, *report.models), key=lambda one: -(one.download_bytes or 0))
    if recognized:
        rows = [found(one) for one in recognized[: 2 * _ROWS]]
        yield Table("Runtimes and models", ("File", "Is", "Download"), rows, texts=2, named=True)
    shipped = [file for file in report.files if file.ships]
    if len(shipped) > 1:
        rows = [
            (f.name, f.category, readable(f.download_bytes), readable(f.installed_bytes))
            for f in shipped[:_ROWS]
        ]
        yield Table(
            "Largest files", ("File", "Part", "Download", "Installed"), rows, texts=2, named=True, detail=True
        )
    every = list(_with_members(shipped))
    for name, model in [(name, file.model) for name, file in every if file.model][:_OPENED]:
        yield layer_table(model, name)
    libraries = [(name, file.library) for name, file in every if file.library]
    for name, library in ([each for each in libraries if each[1].abi.startswith("arm64")] or libraries)[:1]:
        sections = [(section.name, section.bytes) for section in library.sections]
        rows = [(title, readable(size)) for title, size in _largest(sections)]
        yield Table("Inside", ("Section", "Size"), rows, named=True, subject=name, detail=True)


def layer_table(model: ModelFacts, name: str = "") -> Table:
    types = [layer.dtype or "" for layer in model.layers[:_ROWS]] + [""]
    layers = _largest([(layer.name, layer.bytes) for layer in model.layers])
    rows = [(title, dtype, readable(size)) for (title, size), dtype in zip(layers, types, strict=False)]
    rows += [("(all weights)", dtype, readable(size)) for dtype, size in model.weight_types.items()]
    return Table("Inside", ("Layer", "Type", "Size"), rows, texts=2, named=True, subject=name, detail=True)


def _largest(pieces: list[tuple[str, int]]) -> list[tuple[str, int]]:
    rest = pieces[_ROWS:]
    return pieces[:_ROWS] + ([(f"({len(rest):,} more)", sum(size for _, size in rest))] if rest else [])


def _with_members(files: Sequence[File], prefix: str = "") -> Iterator[tuple[str, File]]:
    for file in files:
        yield prefix + file.name, file
        yield from _with_members(file.members, f"{prefix}{file.name}!")
