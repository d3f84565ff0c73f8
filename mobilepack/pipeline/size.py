"""`mobilepack size`: what an app, a library or a bundle weighs, and what is wrong with it."""

import os
from pathlib import Path

from mobilepack.core.errors import CheckFailed, MobilepackError
from mobilepack.runtimes.record import open_runtime
from mobilepack.sizing import weigh
from mobilepack.sizing.results import SizeReport
from mobilepack.sizing.units import parse_size, printable

Place = str | os.PathLike[str]


class SizeFailed(CheckFailed):
    """A budget or a rule is broken. `report` has all that was found."""

    def __init__(self, report: SizeReport) -> None:
        super().__init__(
            "\n".join(printable(problem.message) for problem in report.problems if problem.fails)
        )
        self.report = report


def size(
    path: Place,
    baseline: Place | None = None,
    budget: str | int | None = None,
    *,
    runtime: Place | None = None,
    exact: bool = False,
    html: Place | None = None,
) -> SizeReport:
    """Raises SizeFailed, a CheckFailed, where the command exits with 1."""
    most = None if budget is None else parse_size(budget)
    built = None if runtime is None else open_runtime(Path(runtime)).record
    if html is not None and Path(html).suffix.lower() not in (".html", ".htm") and Path(html).exists():
        raise MobilepackError(
            f"--html would overwrite {html}, which is not a web page. Name a file such as size.html."
        )
    report = weigh.report(Path(path), None if baseline is None else Path(baseline), most, built, exact)
    if html is not None:
        from mobilepack.report.size import write

        write(report, Path(html))
    if report.status == "failed":
        raise SizeFailed(report)
    return report
