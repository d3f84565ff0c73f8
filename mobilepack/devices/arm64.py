"""Parity with no phone: the vendor's real aarch64 runtime, on emulated cores or on this Arm machine."""

import platform
import re
import signal
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from mobilepack import formats
from mobilepack.core.errors import MobilepackError, NotRun, RuntimeFailed
from mobilepack.core.process import ending, run_tool, tail
from mobilepack.core.protocols import Device, Pin
from mobilepack.core.results import Place
from mobilepack.devices.host import Host
from mobilepack.runtimes.emulator import emulated_python
from mobilepack.runtimes.exchange import Job, read_job, read_result
from mobilepack.runtimes.session import worker_command, worker_environment

CORES = {
    "cortex-a53": "Cortex-A53",  # plain NEON: the oldest core that phones still ship
    "cortex-a76": "Cortex-A76",  # dot products and half precision
    "max": "max (every extension that qemu has)",
}
_DEFAULT_CORES = ("cortex-a53", "cortex-a76")
# A library built on this machine may need a newer C++ library than the runtimes' wheels do.
_FOR_OWN_LIBRARY = Pin(("numpy",), python=("3.13",))


@dataclass(frozen=True)
class EmulatedCore:
    cpu: str
    place: Place = "emulated"

    @property
    def name(self) -> str:
        return f"arm64 {CORES[self.cpu]}"

    def run(self, job: Path, result: Path) -> None:
        spec = _runnable(job)
        runner = formats.runner_path(spec.format, custom_library=spec.library is not None)
        pin = _FOR_OWN_LIBRARY if spec.library else formats.get(spec.format).pin(spec.runtime_version)
        guest = emulated_python(pin)
        command = [*guest.prefix(self.cpu), *worker_command(guest.python, runner)]
        with tempfile.TemporaryDirectory() as scratch:  # where qemu leaves its core dumps
            done = run_tool(
                [*command, job.resolve(), result.resolve()],
                cwd=Path(scratch),
                env=guest.environment(worker_environment()),
            )
        if done.returncode == -signal.SIGILL:
            raise RuntimeFailed(
                f"{formats.get(spec.format).runtime} {spec.runtime_version} died on an instruction that a "
                f"{CORES[self.cpu]} lacks (SIGILL), as it would on phones with that core. Build for another "
                "--runtime-version, or build the library with `mobilepack runtime` and verify with --runtime."
            )
        if done.returncode:
            output = tail(done.stdout + done.stderr)
            raise RuntimeFailed(f"The runtime crashed ({ending(done.returncode)})\n{output}")
        _label(result, CORES[self.cpu], "qemu")


@dataclass(frozen=True)
class ThisArmMachine:
    """Its own core runs the job. It is still no phone, so it is labelled as the emulated cores are."""

    core: str
    place: Place = "emulated"

    @property
    def name(self) -> str:
        return f"arm64 {self.core} (this machine)"

    def run(self, job: Path, result: Path) -> None:
        _runnable(job)
        Host().run(job, result)
        _label(result, self.core, "none")


def find(identifier: str | None) -> list[Device]:
    """`arm64` is an old and a new core, or this machine if it is Arm; `arm64:CORE` is that core under qemu."""
    if identifier is None:
        if platform.machine() in ("aarch64", "arm64"):
            return [ThisArmMachine(_own_core())]
        return [EmulatedCore(cpu) for cpu in _DEFAULT_CORES]
    if identifier.lower() not in CORES:
        raise MobilepackError(f"There is no core '{identifier}' to emulate. Use one of: {', '.join(CORES)}.")
    return [EmulatedCore(identifier.lower())]


def _runnable(job: Path) -> Job:
    spec = read_job(job)
    format = formats.get(spec.format)
    if "linux" not in format.native_hosts:
        raise NotRun(
            f"{format.runtime} has no runtime for Arm Linux, so --device arm64 cannot run it. "
            "Use a phone or a simulator."
        )
    return spec


def _label(folder: Path, core: str, emulator: str) -> None:
    """Name the core, and drop times and memory, which say nothing about a phone."""
    result = read_result(folder)
    facts = {**result.device, "core": core, "emulator": emulator}
    labelled = result.model_copy(update={"device": facts, "timings_ms": None, "peak_memory_bytes": None})
    (folder / "result.json").write_text(labelled.model_dump_json(exclude_none=True), encoding="utf-8")


def _own_core() -> str:
    if sys.platform == "darwin":
        return run_tool(["sysctl", "-n", "machdep.cpu.brand_string"]).stdout.strip()
    names = re.findall(r"Model name:\s*(\w.*)", run_tool(["env", "LC_ALL=C", "lscpu"]).stdout)
    return " and ".join(dict.fromkeys(names)) or "unnamed core"
