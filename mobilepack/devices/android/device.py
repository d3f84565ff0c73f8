"""Running one job on one Android device: push, run under app_process, pull, remove."""

import contextlib
import re
import shlex
import signal
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path

from mobilepack.core import progress
from mobilepack.core.errors import NotRun, RuntimeFailed
from mobilepack.core.files import total_bytes
from mobilepack.core.process import tail
from mobilepack.core.results import Place
from mobilepack.devices.android.adb import Adb, not_ready
from mobilepack.devices.android.compiling import MIN_SDK, Harness, prepare
from mobilepack.devices.mobile import (
    RUN_SECONDS,
    exclusive,
    kept_model,
    runtime_for,
    write_job_file,
)
from mobilepack.runtimes.exchange import Job, read_job, read_result

ROOT = "/data/local/tmp/mobilepack"
_WORK = f"{ROOT}/work"
_FACTS = {
    "model": "ro.product.model",
    "manufacturer": "ro.product.manufacturer",
    "chip": "ro.soc.model",
    "android": "ro.build.version.release",
    "api_level": "ro.build.version.sdk",
    "abi": "ro.product.cpu.abi",
}
_KEPT = 8
"""How many models, and how many harnesses, stay on a device."""
_CRASH_LINE = re.compile(r"Fatal signal|Abort message|Cause:|Exception|#\d\d pc")


@dataclass(frozen=True)
class Unready:
    """One of several devices, which gets its own row in the table without stopping the others."""

    name: str
    state: str
    place: Place = "device"

    def run(self, job: Path, result: Path) -> None:
        raise not_ready(self.name, self.state)


class AndroidDevice:
    fits_photos = True

    def __init__(self, adb: Adb) -> None:
        self._adb = adb
        properties = dict(re.findall(r"^\[(.+?)\]: \[(.*)\]", adb.check("getprop"), re.MULTILINE))
        self._facts = {fact: properties[key] for fact, key in _FACTS.items() if properties.get(key)}
        emulated = "1" in (properties.get("ro.kernel.qemu"), properties.get("ro.boot.qemu"))
        self.place: Place = "emulated" if emulated else "device"
        self.name = f"{self._facts.get('model', 'Android')} ({adb.serial})"

    def run(self, job: Path, result: Path) -> None:
        spec = read_job(job)
        if int(self._facts.get("api_level", 0)) < MIN_SDK:
            raise NotRun(f"{self.name} is older than Android 7, which the runtimes need. Use a newer device.")
        runtime = runtime_for(spec, "android")
        harness = prepare(spec.format, runtime)
        if not harness.native_libraries(self._facts["abi"]):
            raise NotRun(
                f"{runtime.dependency} has no library for {self._facts['abi']}. Use a 64-bit device."
            )
        facts = {**self._facts, "artifact": "your own library" if spec.library else runtime.dependency}
        with exclusive(self._adb.serial):
            try:
                self._attempt(spec, job, result, harness, facts)
                if read_result(result, spec).model_sha256 != spec.model.sha256:
                    # The copy that the device kept has been damaged since.
                    self._adb.check(f"rm -f {ROOT}/{shlex.quote(kept_model(spec))}")
                    self._attempt(spec, job, result, harness, facts)
            finally:
                with contextlib.suppress(
                    NotRun
                ):  # a lost device has its own message, and the next run sweeps
                    self._adb.shell(f"rm -rf {_WORK}")

    def _attempt(self, spec: Job, job: Path, result: Path, harness: Harness, facts: dict[str, str]) -> None:
        with tempfile.TemporaryDirectory() as staging:
            installed = self._install(spec, job, harness, Path(staging))
        progress.report(f"Running on {self.name}")
        libraries = f"{_WORK}/lib:{ROOT}/{installed}"
        arguments = shlex.join(f"{fact}={value}" for fact, value in facts.items())
        status, output = self._adb.shell(
            # The inputs go when the shell ends, even if the cable is pulled before then.
            f"trap 'rm -rf {_WORK}/job' EXIT; trap 'rm -rf {_WORK}; exit 1' HUP; date +%s >{_WORK}/started; "
            f"ORT_DISABLE_TELEMETRY=1 LD_LIBRARY_PATH={libraries} CLASSPATH={ROOT}/{installed}/harness.jar "
            f"app_process -Djava.library.path={libraries} / "
            f"mobilepack.harness.Main {_WORK}/job {_WORK}/result {arguments}; exit $?",
            timeout=RUN_SECONDS,
        )
        if status:
            raise self._failure(status, output)
        self._adb.pull(f"{_WORK}/result/.", result)

    def _install(self, spec: Job, job: Path, harness: Harness, staging: Path) -> str:
        """Push what the device lacks. Returns the harness's folder, relative to ROOT."""
        abi = self._facts["abi"]
        stock = harness.native_libraries(abi)
        own = _own_libraries(Path(spec.library), stock, abi, staging) if spec.library else []
        installed = f"harnesses/{harness.folder.name}-{abi}"
        wanted = {
            installed: [harness.folder / "harness.jar", *stock],
            kept_model(spec): [(job / spec.model.file).resolve()],
        }
        names = shlex.join(wanted)
        # Apps can read what adb pushes if they know its path, so the top folder shuts them out.
        listing = self._adb.check(
            f"mkdir -p {ROOT} && chmod 700 {ROOT} && cd {ROOT} && rm -rf work && "
            f"mkdir -p harnesses models work/job work/lib work/new && touch -c {names} && "
            f"for kind in harnesses models; do ls -td $kind/* 2>/dev/null | tail -n +{_KEPT + 1} | xargs rm -rf; done; "
            "echo harnesses/* models/*; df -Pk . | tail -n 1"
        )
        present, disk = (line.split() for line in listing.splitlines()[-2:])
        missing = {name: files for name, files in wanted.items() if name not in present}
        needed = sum(
            map(total_bytes, [job / "inputs", *own, *(f for files in missing.values() for f in files)])
        )
        if needed > int(disk[3]) * 1024:
            # What earlier runs left may be what fills the disk. If that is not enough, the push says so.
            others = [name for name in present if name not in wanted]
            self._adb.check(f"cd {ROOT} && rm -rf {shlex.join(others)}")
        for name, files in missing.items():
            progress.report(f"Pushing the {'harness' if name == installed else 'model'} to {self.name}")
            self._adb.push(files, f"{_WORK}/new")
            # Moved into place only when whole. Android 14 refuses to load code that could still be written.
            source = f"{_WORK}/new" if name == installed else f"{_WORK}/new/*"
            self._adb.check(
                f"chmod 444 {_WORK}/new/* && touch {source} && mv {source} {ROOT}/{shlex.quote(name)} && "
                f"mkdir -p {_WORK}/new"
            )
        if own:
            self._adb.push(own, f"{_WORK}/lib")
        self._adb.push([job / "inputs", write_job_file(spec, staging)], f"{_WORK}/job")
        return installed

    def _failure(self, status: int, output: str) -> Exception:
        if status == 128 + signal.SIGKILL:
            return NotRun(
                f"{self.name} killed the harness, most likely for lack of memory. Close other apps, or use a "
                "smaller model (--optimize size)."
            )
        if status <= 128:
            return self._adb.failure("The harness could not run the job", output)
        _, log = self._adb.shell(f"logcat -d -b crash -v raw -T $(cat {_WORK}/started).000")
        quoted = [line for line in log.splitlines() if _CRASH_LINE.search(line)][:12]
        return RuntimeFailed(
            f"The runtime crashed on {self.name} (signal {status - 128}). `adb logcat -d -b crash` has the whole "
            f"log.\n{tail(chr(10).join(quoted) or output, lines=12)}"
        )


def _own_libraries(library: Path, stock: list[Path], abi: str, staging: Path) -> list[Path]:
    """The native libraries of `--runtime`, an AAR or a single one, which are loaded in place of the stock ones."""
    own = [library]
    if library.suffix == ".aar":
        with zipfile.ZipFile(library) as archive:
            names = [
                name for name in archive.namelist() if re.fullmatch(rf"jni/{re.escape(abi)}/[^/]+\.so", name)
            ]
            own = [Path(archive.extract(name, staging)) for name in names]
    # Unless the runtime itself is replaced, the stock one would run, and pass in its name.
    main = max(stock, key=total_bytes).name
    if main not in [file.name for file in own]:
        raise NotRun(
            f"{library} holds no {main} for {abi}, which is what the harness loads on this device. "
            "Give --runtime a folder that was built for its Android target."
        )
    return own
