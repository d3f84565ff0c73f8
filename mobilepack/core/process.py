"""Running other programs."""

import shlex
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from mobilepack.core.errors import MobilepackError, NotRun


def run_tool(
    command: Sequence[str | Path],
    *,
    failure: str | None = None,
    error: type[MobilepackError] = NotRun,
    cwd: Path | None = None,
    env: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> subprocess.CompletedProcess[str]:
    """Run a program, with no shell, and capture its output.

    With `failure`, a non-zero status raises `error` with that sentence and the output's last lines.
    """
    words = [str(word) for word in command]
    try:
        done = subprocess.run(
            words,
            cwd=cwd,
            env=env,
            timeout=timeout,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
    except FileNotFoundError:
        raise NotRun(f"'{words[0]}' is not installed. `mobilepack doctor` says how to get it.") from None
    except subprocess.TimeoutExpired:
        raise error(f"No answer in {timeout:g} s from: {shlex.join(words)}") from None
    if failure and done.returncode:
        raise error(f"{failure} ({ending(done.returncode)})\n{tail(done.stdout + done.stderr)}")
    return done


def ending(status: int) -> str:
    return f"killed by {signal.Signals(-status).name}" if status < 0 else f"exit status {status}"


def tail(text: str, lines: int = 8, width: int = 300) -> str:
    kept = [line.rstrip()[:width] for line in text.splitlines() if line.strip()]
    return "\n".join(f"  {line}" for line in kept[-lines:])
