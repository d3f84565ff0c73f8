"""From an opened package to its report."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from mobilepack.formats import facts
from mobilepack.runtimes.record import RuntimeRecord
from mobilepack.sizing import download, problems, savings
from mobilepack.sizing.outlook import outlook
from mobilepack.sizing.package import Package, leaves, opened
from mobilepack.sizing.results import (
    CATEGORIES,
    Change,
    Diff,
    File,
    Found,
    Problem,
    SizeReport,
    Split,
    Weight,
)
from mobilepack.sizing.units import readable

EXACT_IN_APP, EXACT_ELSEWHERE = 16e6, 64e6
"""How much uncompressed data is deflated in full, in an app and in a library, model or bundle."""
_TOO_CLOSE = 0.05


@dataclass(frozen=True)
class _Weighed:
    every: list[File]
    abis: dict[str, Split]
    abi: str | None
    delivered: list[File]
    split: Split


def report(
    path: Path, baseline: Path | None, budget: int | None, built: RuntimeRecord | None, exact: bool
) -> SizeReport:
    known: download.Known = {}
    with opened(path) as package:
        now = _weigh(package, exact, known)
        # An estimate must not decide a gate that it could get wrong.
        if budget is not None and abs(now.split.download_bytes - budget) <= _TOO_CLOSE * budget:
            now = _weigh(package, exact := True, known)
        shipped = [file for file in now.every if file.ships]
        operators = {name for file in shipped if file.model for name in file.model.operators}
        stages = (
            outlook(package.record, len(operators), built.download_bytes if built else None)
            if package.record
            else []
        )
        faults = [
            *_over_budget(now.split, budget),
            *problems.find(package, shipped, now.delivered, now.split),
        ]
        advice = savings.find(package, shipped, now.delivered, built, stages)
    diff = None
    if baseline:
        with opened(baseline) as old:
            diff = _diff(baseline, _weigh(old, exact, known), now)
    for file in package.files:
        file.open = None
    named = {file.name: file for file in shipped}
    return SizeReport(
        status="failed" if any(problem.fails for problem in faults) else "passed",
        path=str(path),
        kind=package.kind,
        download_bytes=now.split.download_bytes,
        installed_bytes=now.split.installed_bytes,
        estimated=any(file.estimated for file in shipped),
        abi=now.abi,
        budget_bytes=budget,
        total=_split(now.every),
        abis=now.abis,
        runtimes=tuple(_runtimes(shipped)),
        models=tuple(
            Found(file=f.name, what=f.model.kind, abi=f.abi, download_bytes=savings.model_download(f, named))
            for f in shipped
            if f.model
        ),
        problems=tuple(faults),
        savings=tuple(advice),
        baseline=diff,
        outlook=tuple(stages),
        files=sorted(package.files, key=lambda file: (-file.download_bytes, file.name)),
    )


def _weigh(package: Package, exact: bool, known: download.Known) -> _Weighed:
    limit = EXACT_ELSEWHERE if package.kind in ("library", "model", "bundle") else EXACT_IN_APP
    download.fill_in(package.files, float("inf") if exact else limit, known)
    every = list(leaves(package.files))
    shipped = [file for file in every if file.ships]
    by_abi: dict[str | None, list[File]] = {None: []}
    for file in shipped:
        by_abi.setdefault(file.abi, []).append(file)
    common = by_abi.pop(None)
    shared = _split(common)
    abis = {str(abi): _split(by_abi[abi], shared) for abi in sorted(by_abi, key=str)}
    # Google Play splits a bundle by ABI, and with it any library inside. An APK goes whole to every device.
    if abis and package.kind in ("AAB", "AAR"):
        largest = max(abis, key=lambda abi: abis[abi].download_bytes)
        return _Weighed(every, abis, largest, common + by_abi[largest], abis[largest])
    return _Weighed(every, abis, None, shipped, _split(shipped))


def _split(files: Sequence[File], shared: Split | None = None) -> Split:
    parts = {
        category: Weight.of(
            [*(f for f in files if f.category == category), *([shared.parts[category]] if shared else ())]
        )
        for category in CATEGORIES
    }
    return Split(parts=parts, **Weight.of(parts.values()).model_dump())


def _over_budget(split: Split, budget: int | None) -> list[Problem]:
    if budget is None or (size := split.download_bytes) <= budget:
        return []
    message = (
        f"The download is {readable(size)}, which is {readable(size - budget)} over the budget of {readable(budget)}. "
        "Take the savings, or raise --budget."
    )
    return [Problem(kind="budget", message=message)]


def _runtimes(files: Sequence[File]) -> list[Found]:
    return [
        Found(
            file=file.name,
            what=facts.release_name(runtime.format, runtime.version)
            + {"runtime": "", "binding": " binding", "linked in": ", linked in"}[runtime.role],
            abi=file.abi,
            download_bytes=None if runtime.role == "linked in" else file.download_bytes,
        )
        for file in files
        if file.library
        for runtime in file.library.runtimes
    ]


def _diff(path: Path, before: _Weighed, after: _Weighed) -> Diff:
    def change(name: str, old: Weight, new: Weight, measure: str = "download_bytes") -> Change:
        return Change(name=name, before_bytes=getattr(old, measure), after_bytes=getattr(new, measure))

    old, new = Counter[str](), Counter[str]()
    for sizes, weighed in ((old, before), (new, after)):
        for file in weighed.delivered:
            sizes[file.name] += file.download_bytes
    files = [
        Change(name=n, before_bytes=old[n], after_bytes=new[n]) for n in {*old, *new} if old[n] != new[n]
    ]
    return Diff(
        path=str(path),
        download_change_bytes=after.split.download_bytes - before.split.download_bytes,
        download=change("download", before.split, after.split),
        installed=change("installed", before.split, after.split, "installed_bytes"),
        parts=tuple(change(name, before.split.parts[name], after.split.parts[name]) for name in CATEGORIES),
        files=tuple(sorted(files, key=lambda file: (-abs(file.change), file.name))),
    )
