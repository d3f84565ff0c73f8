"""A simulator, through `simctl`. Its files are ordinary files on the Mac."""

import json
import platform
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from mobilepack.core.errors import NotRun
from mobilepack.core.process import run_tool
from mobilepack.core.results import Place
from mobilepack.devices.ios.building import App, Destination
from mobilepack.devices.mobile import RUN_SECONDS


def _simctl(*words: str | Path) -> str:
    return run_tool(["xcrun", "simctl", *words], failure=f"simctl {words[0]} failed", timeout=600).stdout


def listed() -> list["Simulator"]:
    systems = json.loads(_simctl("list", "devices", "--json"))["devices"]
    return [
        Simulator(entry["udid"], entry["name"], version.replace("-", "."), entry["state"] == "Booted")
        for system, entries in systems.items()
        if (version := system.partition(".iOS-")[2])
        for entry in entries
        if entry.get("isAvailable")
    ]


@dataclass
class Simulator:
    udid: str
    name: str
    system: str
    ready: bool
    place: Place = "simulator"
    _documents: Path = Path()

    def destination(self) -> Destination:
        return Destination("iphonesimulator", "generic/platform=iOS Simulator", platform.machine())

    def install(self, app: App) -> None:
        if not self.ready:
            _simctl("bootstatus", self.udid, "-b")
        where = ["get_app_container", self.udid, app.identifier]
        found = run_tool(["xcrun", "simctl", *where, "app"], timeout=60)
        if found.returncode or not Path(found.stdout.strip(), app.stamp).exists():
            _simctl("install", self.udid, app.path)
        container = Path(_simctl(*where, "data").strip())
        if not container.is_absolute():  # files are removed below it, so it must be the app's own
            raise NotRun(f"simctl gave no data folder for the harness on {self.name}. Restart the simulator.")
        self._documents = container / "Documents"

    def has(self, app: App, path: str) -> bool:
        return (self._documents / path).exists()

    def copy_to(self, app: App, source: Path, path: str) -> None:
        target = self._documents / path
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            (shutil.copytree if source.is_dir() else shutil.copyfile)(source, target)
        except OSError as error:
            raise NotRun(f"Cannot copy to {self.name}: {error}. Free some space, and try again.") from None

    def copy_from(self, app: App, path: str, destination: Path) -> None:
        if self.has(app, path):
            shutil.copytree(self._documents / path, destination, dirs_exist_ok=True)

    def launch(self, app: App, arguments: list[str]) -> subprocess.CompletedProcess[str]:
        command = ["xcrun", "simctl", "launch", "--console", "--terminate-running-process", self.udid]
        return run_tool([*command, app.identifier, *arguments], timeout=RUN_SECONDS)

    def remove(self, app: App, path: str) -> None:
        shutil.rmtree(self._documents / path, ignore_errors=True)
