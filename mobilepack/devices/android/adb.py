"""The `adb` client, with its failures told apart."""

import os
import re
import shutil
from dataclasses import dataclass
from pathlib import Path

from mobilepack.core.errors import NotRun
from mobilepack.core.process import run_tool, tail

_STATES = (
    "device|offline|unauthorized|authorizing|connecting|bootloader|recovery|rescue|sideload|host|unknown"
)
# Serials may hold spaces, so the line is split at the state.
_LISTED = re.compile(rf"(?P<serial>\S.*?)\s+(?P<state>{_STATES}|detached|no permissions)(?:\s.*)?")
_ADVICE = {
    "unauthorized": "is unauthorized. Unlock it and accept the prompt 'Allow USB debugging?'.",
    "offline": "is offline. Plug it in again, or run `adb reconnect offline`.",
    "no permissions": "may not be opened by this user. Install the udev rules for Android, and plug it in again.",
}
_ENDED = "mobilepack-exit-status"
FULL_DISK = "No space left on device"


def sdk_folders() -> list[Path]:
    """Where the environment, or else Android Studio, puts the Android SDK."""
    named = [os.environ.get(name) for name in ("ANDROID_HOME", "ANDROID_SDK_ROOT")]
    return [*map(Path, filter(None, named)), Path.home() / "Library/Android/sdk", Path.home() / "Android/Sdk"]


def _client() -> str:
    folders = [os.environ.get("PATH", ""), *(str(sdk / "platform-tools") for sdk in sdk_folders())]
    if found := shutil.which("adb", path=os.pathsep.join(folders)):
        return found
    raise NotRun(
        "'adb' is not installed. Install Android's platform tools (`apt install adb`, `brew install "
        "android-platform-tools`), or use --device arm64, which needs no phone."
    )


def parse_devices(listing: str) -> dict[str, str]:
    """The state of each serial in the output of `adb devices`."""
    lines = (line for line in listing.splitlines() if not line.startswith(("*", "adb server", "List of")))
    return {found["serial"]: found["state"] for line in lines if (found := _LISTED.fullmatch(line.strip()))}


def attached() -> dict[str, str]:
    return parse_devices(
        run_tool([_client(), "devices"], failure="adb cannot list devices", timeout=60).stdout
    )


def not_ready(serial: str, state: str) -> NotRun:
    return NotRun(
        f"Android device {serial} " + _ADVICE.get(state, f"is in state '{state}'. Let it start Android.")
    )


@dataclass(frozen=True)
class Adb:
    serial: str

    def shell(self, script: str, timeout: float = 60) -> tuple[int, str]:
        """The script's exit status, and all that it printed. Quote what goes into `script`."""
        # adb's own status is the same for a lost device and a failed command, so the shell prints its own.
        done = run_tool(
            [_client(), "-s", self.serial, "shell", f"({script}\n) 2>&1; echo {_ENDED} $?"], timeout=timeout
        )
        output, ended, status = done.stdout.rpartition(_ENDED)
        if not ended:
            raise self._lost(done.stderr)
        return int(status), output

    def check(self, script: str) -> str:
        status, output = self.shell(script)
        if status:
            raise self.failure("A command failed", output)
        return output

    def push(self, sources: list[Path], destination: str) -> None:
        self._copy("push", *sources, destination)

    def pull(self, source: str, destination: Path) -> None:
        self._copy("pull", source, destination)

    def failure(self, what: str, output: str) -> NotRun:
        if FULL_DISK in output:
            return self.full()
        return NotRun(f"{what} on Android device {self.serial}:\n{tail(output)}")

    def full(self) -> NotRun:
        return NotRun(f"The storage of Android device {self.serial} is full. Free some space, and try again.")

    def _copy(self, direction: str, *paths: str | Path) -> None:
        done = run_tool([_client(), "-s", self.serial, direction, *paths], timeout=1800)
        if done.returncode:
            self.shell("true")  # raises if the device is gone
            raise self.failure(f"adb {direction} failed", done.stdout + done.stderr)

    def _lost(self, output: str) -> NotRun:
        return NotRun(
            f"Android device {self.serial} was disconnected during the run. Connect it, and try again; "
            f"that also removes any cases that were left on it.\n{tail(output)}".strip()
        )
