"""Finding a route into one format whose written file is right."""

import shutil
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from mobilepack import formats
from mobilepack.capture.lines import DoesNotApply
from mobilepack.capture.routes import Captures
from mobilepack.core import progress
from mobilepack.core.errors import ConversionFailed, NotRun, summarize
from mobilepack.core.model import Captured, Exported, ExportRequest, Route, Subject
from mobilepack.core.protocols import Format
from mobilepack.core.results import Check
from mobilepack.pipeline import checking
from mobilepack.pipeline.running import Artifact, Run


@dataclass(frozen=True)
class Written:
    captured: Captured
    exported: Exported
    artifact: Artifact
    dropped: tuple[str, ...] = ()

    def moved(self, folder: Path) -> "Written":
        """With its folder in the place of `folder`."""
        shutil.rmtree(folder)
        self.artifact.path.parent.rename(folder)
        return replace(self, artifact=replace(self.artifact, path=folder / self.artifact.path.name))


@dataclass(frozen=True)
class Attempt:
    written: Written
    tolerance: float
    check: Check
    run: Run | None


@dataclass(frozen=True)
class Workbench:
    """Writes and checks files of one subject, for one format and runtime version."""

    subject: Subject
    format: Format
    platform: str
    version: str
    scratch: Path
    extras: bool = False

    def write(self, captured: Captured, folder: Path, dropped: tuple[str, ...] = ()) -> Written:
        """Export into `folder`, which is emptied first. Raises ConversionFailed, or NotRun."""
        scratch = self.scratch / "export"
        for fresh in (folder, scratch):
            shutil.rmtree(fresh, ignore_errors=True)
            fresh.mkdir(parents=True)
        path = folder / f"model{self.format.suffix}"
        request = ExportRequest(
            captured,
            self.platform,
            self.version,
            path,
            scratch,
            self.subject.cases,
            self.subject.tolerance,
            folder / "extras" if self.extras else None,
            dropped,
        )
        try:
            exported = formats.exporter(self.format.name, planned=captured.plan is not None).export(request)
        except (ConversionFailed, NotRun, OSError):
            raise
        except Exception as error:
            traceback.print_exc()
            raise ConversionFailed(summarize(error)) from None
        finally:
            shutil.rmtree(scratch, ignore_errors=True)
        return Written(
            captured, exported, Artifact(self.format, self.version, path, exported.signature), dropped
        )

    def check(self, written: Written, tolerance: float | None = None) -> Attempt:
        progress.report(f"Checking the {self.format.name} file in {self.format.runtime} {self.version}")
        tolerance = max(tolerance or 0, written.exported.tolerance or 0, self.subject.tolerance)
        artifact = written.artifact
        return Attempt(
            written, tolerance, *checking.check(artifact, artifact.host, self.subject.cases, tolerance)
        )

    def convert(self, captures: Captures, folder: Path) -> Attempt:
        """The first file that passes; failing that, the first that ran and was wrong, in `folder` either way."""
        wrong: Attempt | None = None
        failures: dict[str, list[Route]] = {}
        inapplicable: dict[str, list[Route]] = {}
        aside = self.scratch / "wrong"
        for route in self.format.routes:
            try:
                for attempt in self._attempts(captures, route, folder):
                    if attempt.check.status != "failed":
                        return attempt
                    failures.setdefault(checking.findings(attempt.check)[0], []).append(route)
                    if attempt.run and not wrong:
                        wrong = attempt
                        folder.rename(aside)
            except DoesNotApply as error:
                inapplicable.setdefault(str(error), []).append(route)
            except ConversionFailed as error:
                failures.setdefault(str(error), []).append(route)
        if wrong:
            shutil.rmtree(folder, ignore_errors=True)
            aside.rename(folder)
            return wrong
        lines = (
            f"- {', '.join(dict.fromkeys(routes))}: {why}"
            for why, routes in (failures or inapplicable).items()
        )
        raise ConversionFailed("\n".join(lines))

    def failure(self, subject: Subject, format_name: str) -> str | None:
        """Why another subject, such as one submodule, does not reach a format; None if it does."""
        format = formats.get(format_name)
        platform = self.platform if self.platform in format.versions else next(iter(format.versions))
        version = self.version if format == self.format else format.versions[platform]
        bench = replace(
            self, subject=subject, format=format, platform=platform, version=version, extras=False
        )
        try:
            attempt = bench.convert(Captures(subject), self.scratch / "trial")
        except (ConversionFailed, NotRun) as error:
            return str(error)
        return checking.findings(attempt.check)[0] if attempt.check.status == "failed" else None

    def _attempts(self, captures: Captures, route: Route, folder: Path) -> Iterator[Attempt]:
        """The route's file; then, while that is wrong, the file without one more optimizing pass."""
        progress.report(f"Capturing the model ({route})")
        captured = captures.get(route)
        progress.report(f"Writing the {self.format.name} file")
        first = self.write(captured, folder)
        yield self.check(first)
        for count in range(1, len(first.exported.passes) + 1):
            yield self.check(self.write(captured, folder, first.exported.passes[:count]))
