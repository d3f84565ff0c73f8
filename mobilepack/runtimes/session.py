"""A model loaded in its pinned runtime, in a child process that answers calls."""

import contextlib
import os
import pickle
import subprocess
import sys
import tempfile
import threading
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any, Self

import numpy as np

from mobilepack.core.errors import MobilepackError, RuntimeFailed
from mobilepack.core.process import ending, tail
from mobilepack.core.signature import Tensors
from mobilepack.runtimes.exchange import runtime_error

WORKER = Path(__file__).with_name("worker.py")


def worker_environment(python: Path | None = None) -> dict[str, str]:
    """The worker runs one thread, as it is timed, and another Python sees none of this one's settings."""
    own = python == Path(sys.executable)  # whose runtime may be found through PYTHONPATH
    kept = {name: value for name, value in os.environ.items() if own or not name.startswith("PYTHON")}
    return {**kept, "OPENBLAS_NUM_THREADS": "1"}


def worker_command(python: Path, runner: Path) -> list[str]:
    # Not -I, which would also hide a runtime that was installed with `pip install --user`.
    start = (
        "import runpy, sys; del sys.path[0], sys.argv[0]; runpy.run_path(sys.argv[0], run_name='__main__')"
    )
    return [str(python), "-c", start, str(WORKER), str(runner)]


class Session:
    """Call it with inputs in the file's own types; it returns the raw outputs by name."""

    def __init__(
        self, python: Path, runner: Path, model: Path, outputs: Sequence[str], version: str, threads: int = 1
    ) -> None:
        self.last_ms = 0.0
        """How long the runtime itself took over the last call."""
        self._version: str | None = None
        self._lock = threading.Lock()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115
        self._process = subprocess.Popen(
            worker_command(python, runner),
            env=worker_environment(python),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log,
        )
        self.close = weakref.finalize(self, _stop, self._process, self._log)
        job = {"model": {"file": str(model.resolve())}, "outputs": list(outputs), "threads": threads}
        # The reply is read later, so that the caller can prepare inputs while the model loads.
        self._send({**job, "runtime_version": version})

    @property
    def version(self) -> str:
        """As the runtime reports it. Waits for the model to load."""
        if self._version is None:
            self._version = str(self._receive())
        return self._version

    def __call__(self, inputs: Tensors) -> Tensors:
        with self._lock:
            if not self.close.alive:
                raise MobilepackError(
                    "The model has been closed, or a call to it was interrupted. Load it again."
                )
            _ = self.version
            self._send([(name, a.dtype.name, a.shape, bytearray(a.tobytes())) for name, a in inputs.items()])
            outputs, self.last_ms = self._receive()
        return {name: np.frombuffer(data, dtype).reshape(shape) for name, dtype, shape, data in outputs}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _send(self, message: object) -> None:
        assert self._process.stdin
        with contextlib.suppress(BrokenPipeError):  # the next read reports the crash
            pickle.dump(message, self._process.stdin, protocol=4)
            self._process.stdin.flush()

    def _receive(self) -> Any:
        assert self._process.stdout
        try:
            status, payload = pickle.load(self._process.stdout)
        except (EOFError, pickle.UnpicklingError):
            how = ending(self._process.wait())
            self._log.seek(0)
            last = tail(self._log.read().decode(errors="replace"))
            raise RuntimeFailed(f"The runtime crashed ({how}).\n{last}") from None
        except BaseException:
            self.close()  # the reply is still to come, and would be taken for the next call's
            raise
        if status != "ok":
            raise runtime_error(payload)
        return payload


def _stop(process: subprocess.Popen[bytes], log: IO[bytes]) -> None:
    process.kill()
    with contextlib.suppress(BrokenPipeError), process:  # closes the pipes and waits
        log.close()
