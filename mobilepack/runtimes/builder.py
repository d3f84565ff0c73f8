"""Running a plan on this machine, and keeping what it built."""

import hashlib
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock

from mobilepack.core import progress
from mobilepack.core.errors import MobilepackError
from mobilepack.core.files import cache_dir, cached_folder, sha256
from mobilepack.core.process import ending, run_tool, tail
from mobilepack.runtimes import tools
from mobilepack.runtimes.ninja import write_if_changed
from mobilepack.runtimes.plan import Plan, Release, Step

# As ninja and Bazel count, and as make does.
_COUNTED = re.compile(r"\[\s*([\d,]+)\s*/\s*([1-9][\d,]*)\]|\[\s*(\d+)%\]")


def build(plan: Plan, source: Path | None, recipe: str) -> Path:
    """Check the tools, then run the steps unless this very build is in the cache. Gives the product.

    `recipe` tells one version of the code behind the plan's commands from another.
    """
    toolchain = tools.check(plan.needs if source else (*plan.needs, tools.GIT))
    source = source or _fetch(plan.release)
    files = {name: sha256(value) if isinstance(value, Path) else value for name, value in plan.files.items()}
    key = hashlib.sha256(repr((plan.version, plan.steps, files, toolchain, source)).encode()).hexdigest()
    work = cache_dir("runtimes", key[:16])
    product, stamp = work / plan.product, work / "complete"
    with FileLock(work / "lock"):
        if stamp.exists() and product.exists() and stamp.read_text() == _state(source, recipe, product):
            progress.report("Taken from the cache")
            return product
        stamp.unlink(missing_ok=True)
        for name, value in plan.files.items():
            write_if_changed(work / name, value.read_bytes() if isinstance(value, Path) else value.encode())
        if product.is_dir():
            shutil.rmtree(product)
        product.unlink(missing_ok=True)
        places = {"WORK": work, "SOURCE": source, "PYTHON": sys.executable, "JOBS": os.cpu_count()}
        places |= {"NDK": tools.android_ndk(), "SDK": tools.android_sdk()}
        log = work / "build.log"
        log.write_bytes(b"")
        for step in plan.steps:
            _run(step, places, log)
        if not product.exists():
            raise MobilepackError(f"The build ended without making {plan.product}. See its log: {log}")
        # Taken afterwards, because some vendors' scripts write into the source.
        stamp.write_text(_state(source, recipe, product))
    return product


def _fetch(release: Release) -> Path:
    def clone(folder: Path) -> None:
        progress.report(f"Fetching {release.repository} at {release.tag} (first use only)")
        run_tool(
            release.clone(str(folder / release.folder)),
            env={**os.environ, "GIT_TERMINAL_PROMPT": "0"},
            failure=f"{release.tag} could not be fetched from {release.repository}. Check the network, or pass "
            "--source: a checkout, or a folder made by `mobilepack runtime --prepare-source DIR`",
        )

    return cached_folder("sources", f"{release.folder}-{release.tag}", clone) / release.folder


def _state(source: Path, recipe: str, product: Path) -> str:
    """Changes when the source, the recipe or the product does. Sizes and times spare reading a gigabyte."""
    digest = hashlib.sha256(f"{recipe} {sha256(product)}".encode())
    for folder, inner, names in os.walk(source):
        inner[:] = sorted(set(inner) - {".git"})
        for name in sorted(names):
            status = Path(folder, name).lstat()
            digest.update(os.fsencode(f"{folder}/{name} {status.st_size} {status.st_mtime_ns}\n"))
    return digest.hexdigest()


def _run(step: Step, places: Mapping[str, object], log: Path) -> None:
    def expand(text: str) -> str:
        return re.sub(r"\$\{([A-Z]+)\}", lambda match: str(places[match[1]]), text)

    progress.report(step.title)
    # Vendors' scripts call `python`, `cmake` and `ninja`, which pip may have put beside this interpreter.
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    settings = {name: expand(value) for name, value in step.env.items()}
    recent = ""
    with (
        log.open("a", buffering=1, encoding="utf-8") as stream,
        subprocess.Popen(
            [expand(word) for word in step.command],
            cwd=expand(step.cwd),
            env={**os.environ, "PATH": path, **settings},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            encoding="utf-8",
            errors="replace",
        ) as process,
    ):
        for line in process.stdout or ():
            stream.write(line)
            if counted := _COUNTED.match(line):
                done, total = (
                    int(text.replace(",", "")) for text in (counted[1] or counted[3], counted[2] or "100")
                )
                progress.report(step.title, done / total)
            else:
                recent = (recent + line)[-8000:]
    if process.returncode:
        raise MobilepackError(
            f"{step.title} failed ({ending(process.returncode)}):\n{tail(recent, width=1000)}\n"
            f"The same command resumes it. Log: {log}"
        )
