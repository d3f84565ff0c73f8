"""An iPhone or iPad with iOS 17 or later, through `devicectl`."""

import json
import os
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mobilepack.core.errors import NotRun
from mobilepack.core.process import run_tool, tail
from mobilepack.core.results import Place
from mobilepack.devices.ios.building import App, Destination
from mobilepack.devices.mobile import RUN_SECONDS

_ADVICE = {
    "locked": "is locked. Unlock it, and try again.",
    "developer mode": "has Developer Mode off. Turn it on under Settings > Privacy & Security.",
    "explicitly trusted": "does not trust your team yet. See Settings > General > VPN & Device Management.",
    "no space left": "is full. Free some space, and try again.",
    "unable to locate a device": "was disconnected. Connect it, and try again.",
    "connection was invalidated": "was disconnected. Connect it, and try again.",
}


def _devicectl(*words: str | Path) -> tuple[dict[str, Any] | None, str]:
    """The command's result, or None if it failed, and its text. Only the JSON file is meant for programs."""
    with tempfile.TemporaryDirectory() as folder:
        answer = Path(folder, "answer.json")
        done = run_tool(["xcrun", "devicectl", *words, "--json-output", answer], timeout=RUN_SECONDS)
        result = None if done.returncode else json.loads(answer.read_bytes()).get("result", {})
    return result, done.stdout + done.stderr


def listed() -> list["Phone"]:
    result, _ = _devicectl("list", "devices")
    phones = []
    for entry in (result or {}).get("devices", ()):
        hardware, properties = entry.get("hardwareProperties", {}), entry.get("deviceProperties", {})
        if hardware.get("reality") == "simulated":  # Xcode 27 lists simulators here too
            continue
        if hardware.get("platform") == "iOS" and "udid" in hardware and "osVersionNumber" in properties:
            reachable = entry.get("connectionProperties", {}).get("tunnelState") != "unavailable"
            # The model's name, not the phone's own, which holds its owner's and would end up in shared reports.
            name = hardware.get("marketingName", "iPhone")
            phones.append(Phone(hardware["udid"], name, properties["osVersionNumber"], reachable))
    return phones


@dataclass
class Phone:
    udid: str
    name: str
    system: str
    ready: bool
    place: Place = "device"

    def destination(self) -> Destination:
        if not (team := os.environ.get("MOBILEPACK_IOS_TEAM")):
            raise NotRun(
                "A phone runs only signed apps. Sign in to Xcode, and set MOBILEPACK_IOS_TEAM to your team's "
                "ten-character ID."
            )
        return Destination("iphoneos", f"id={self.udid}", "arm64", team)

    def install(self, app: App) -> None:
        self._must("device", "install", "app", "--device", self.udid, app.path)

    def has(self, app: App, path: str) -> bool:
        result, _ = _devicectl("device", "info", "files", *self._container(app))
        return any(
            file.get("relativePath") == f"Documents/{path}" for file in (result or {}).get("files", ())
        )

    def copy_to(self, app: App, source: Path, path: str) -> None:
        self._must(
            "device",
            "copy",
            "to",
            *self._container(app),
            "--source",
            source,
            "--destination",
            f"Documents/{path}",
        )

    def copy_from(self, app: App, path: str, destination: Path) -> None:
        places = ["--source", f"Documents/{path}", "--destination", str(destination)]
        result, text = _devicectl("device", "copy", "from", *self._container(app), *places)
        if result is None:
            self._explain(text)

    def launch(self, app: App, arguments: list[str]) -> subprocess.CompletedProcess[str]:
        command = ["xcrun", "devicectl", "device", "process", "launch", "--console", "--terminate-existing"]
        done = run_tool([*command, "--device", self.udid, app.identifier, *arguments], timeout=RUN_SECONDS)
        if done.returncode:
            self._explain(done.stderr)
        return done

    def remove(self, app: App, path: str) -> None:
        self.launch(app, ["remove", path])

    def _container(self, app: App) -> list[str]:
        return [
            "--device",
            self.udid,
            "--domain-type",
            "appDataContainer",
            "--domain-identifier",
            app.identifier,
        ]

    def _must(self, *words: str | Path) -> None:
        result, text = _devicectl(*words)
        if result is None:
            self._explain(text)
            raise NotRun(f"devicectl failed on {self.name}:\n{tail(text)}")

    def _explain(self, text: str) -> None:
        for sign, advice in _ADVICE.items():
            if sign in text.lower():
                raise NotRun(f"{self.name} ({self.udid}) {advice}\n{tail(text, lines=3)}")
