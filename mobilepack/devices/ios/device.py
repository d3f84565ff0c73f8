"""Running one job on a simulator or a phone: install the app, copy, launch, copy back, remove."""

import contextlib
import shutil
import subprocess
import tempfile
from pathlib import Path
from typing import Protocol

from packaging.version import Version

from mobilepack.core import progress
from mobilepack.core.errors import NotRun, RuntimeFailed
from mobilepack.core.process import tail
from mobilepack.core.results import Place
from mobilepack.devices.ios.building import App, Destination, build_app
from mobilepack.devices.mobile import exclusive, kept_model, runtime_for, write_job_file
from mobilepack.runtimes.exchange import read_job, read_result

_NOT_RUN = "mobilepack not run"
"""How the harness says that it could not try the job. Neither launcher passes on an app's exit status."""


class Target(Protocol):
    """What differs between a simulator and a phone. Paths are relative to the app's Documents folder."""

    udid: str
    name: str
    system: str
    ready: bool
    place: Place

    def destination(self) -> Destination: ...

    def install(self, app: App) -> None: ...

    def has(self, app: App, path: str) -> bool: ...

    def copy_to(self, app: App, source: Path, path: str) -> None: ...

    def copy_from(self, app: App, path: str, destination: Path) -> None:
        """Copies nothing if there is no such folder."""

    def launch(self, app: App, arguments: list[str]) -> subprocess.CompletedProcess[str]: ...

    def remove(self, app: App, path: str) -> None: ...


class IosDevice:
    fits_photos = True

    def __init__(self, target: Target) -> None:
        self._target = target
        self.name = f"{target.name} ({target.udid})"
        self.place = target.place

    def run(self, job: Path, result: Path) -> None:
        spec, target = read_job(job), self._target
        runtime = runtime_for(spec, "ios")
        if runtime.substitute:
            raise NotRun(runtime.substitute)
        if spec.library:
            raise NotRun(
                "The iOS harness links the stock runtime, and cannot load another. Leave out --runtime."
            )
        if Version(target.system) < Version(runtime.minimum_ios):
            raise NotRun(
                f"{self.name} has iOS {target.system}, and this bundle needs {runtime.minimum_ios}. "
                "Use a newer device, or build with an older --runtime-version."
            )
        app = build_app(spec.format, runtime, target.destination())
        facts = [f"model={target.name}", f"ios={target.system}", f"artifact={runtime.dependency}"]
        with exclusive(target.udid), tempfile.TemporaryDirectory() as staging:
            target.install(app)
            work = Path(staging, "work")
            shutil.copytree(job / "inputs", work / "job/inputs")
            write_job_file(spec, work / "job")
            try:
                # A second round is needed only if the copy that the device kept has been damaged since.
                for _ in range(2):
                    if not target.has(app, kept_model(spec)):
                        progress.report(f"Copying the model to {self.name}")
                        target.remove(app, "models")
                        target.copy_to(app, (job / spec.model.file).resolve(), kept_model(spec))
                    self._attempt(app, work, result, facts)
                    if read_result(result, spec).model_sha256 == spec.model.sha256:
                        break
                    target.remove(app, "models")
            finally:
                with contextlib.suppress(NotRun):  # a lost device has its own message
                    target.remove(app, "work")

    def _attempt(self, app: App, work: Path, result: Path, facts: list[str]) -> None:
        progress.report(f"Running on {self.name}")
        (result / "result.json").unlink(missing_ok=True)
        self._target.remove(app, "work")
        self._target.copy_to(app, work, "work")
        launched = self._target.launch(app, ["work/job", "work/result", *facts])
        self._target.copy_from(app, "work/result", result)
        if (result / "result.json").exists():
            return
        log = launched.stdout + launched.stderr
        # The harness makes this folder first of all, so without it the app never started.
        if _NOT_RUN in log or not (result / "outputs").exists():
            raise NotRun(f"The harness could not run the job on {self.name}.\n{tail(log)}")
        raise RuntimeFailed(
            f"The runtime crashed on {self.name}. Xcode's Devices window, or Console, has the report.\n{tail(log)}"
        )
