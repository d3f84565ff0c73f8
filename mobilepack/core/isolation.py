"""Running a function in a forked child, so that an abort, a hang or a flood of log lines becomes a message.

Forking, not spawning, lets the child use a live model with no copy and no second import of torch, and
leaves the caller's model as it was whatever the child does to it.
"""

import ctypes
import faulthandler
import os
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Pipe, wait
from pathlib import Path
from typing import Generic, NoReturn, TypeVar

from mobilepack.core import progress
from mobilepack.core.errors import MobilepackError, from_os_error, summarize
from mobilepack.core.process import ending, tail

T = TypeVar("T")

_STACK_BYTES = 256 << 20  # converters recurse once per node of a graph
_PR_SET_PDEATHSIG = 1


@dataclass
class _Child(Generic[T]):
    index: int
    pid: int
    pipe: Connection
    step: str = "starting"
    heard: float = field(default_factory=time.monotonic)


def isolated(work: Callable[[], T], log: Path, timeout: float) -> T:
    """The result of `work`, whose output goes to `log`. It may go `timeout` seconds without progress."""
    [result] = isolated_each([work], log, timeout)
    if isinstance(result, MobilepackError):
        raise result
    return result


def isolated_each(
    works: Sequence[Callable[[], T]], log: Path, timeout: float, at_once: int = 1
) -> list[T | MobilepackError]:
    """Each function's result or error, in order. One failure leaves the others running."""
    results: dict[int, T | MobilepackError] = {}
    waiting = list(enumerate(works))
    running: list[_Child[T]] = []
    try:
        while waiting or running:
            while waiting and len(running) < at_once:
                running.append(_fork(*waiting.pop(0), log))
            ready = wait([child.pipe for child in running], timeout=min(timeout, 1))
            for child in list(running):
                if child.pipe in ready:
                    try:
                        kind, payload = child.pipe.recv()
                    except EOFError:
                        running.remove(child)
                        results[child.index] = _crashed(child, _reap(child), log)
                        continue
                    if kind == "progress":
                        child.step, child.heard = payload[0], time.monotonic()
                        progress.report(*payload)
                        continue
                    results[child.index] = payload
                elif time.monotonic() - child.heard > timeout:
                    results[child.index] = MobilepackError(
                        f"Stopped after {timeout:g} s without progress at this step: {child.step}. "
                        f"If it only needs more time, raise --timeout. Log: {log}"
                    )
                else:
                    continue
                running.remove(child)
                _reap(child)
    finally:
        for child in running:
            _reap(child)
    return [results[index] for index in range(len(works))]


def _fork(index: int, work: Callable[[], T], log: Path) -> _Child[T]:
    ours, theirs = Pipe(duplex=False)
    sys.stdout.flush()
    sys.stderr.flush()
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # about fork with threads
        pid = os.fork()
    if pid == 0:
        ours.close()
        _serve(work, theirs, log)
    theirs.close()
    return _Child(index, pid, ours)


def _serve(work: Callable[[], object], pipe: Connection, log: Path) -> NoReturn:
    sending = threading.Lock()

    def send(kind: str, payload: object) -> None:
        with sending:
            pipe.send((kind, payload))

    def attempt() -> None:
        try:
            with progress.listening(lambda *event: send("progress", event)):
                result = work()
        except BaseException as error:
            traceback.print_exc()
            result = _portable(error, log)
        send("result", result)

    try:
        if sys.platform == "linux":  # a killed build must not leave a converter running
            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
        sys.stdout = sys.stderr = log.open("a", buffering=1, errors="backslashreplace")
        os.dup2(sys.stdout.fileno(), 1)
        os.dup2(sys.stdout.fileno(), 2)
        faulthandler.disable()
        # OpenMP's pool belongs to the thread that made it, and does not survive a fork. A new thread gets a
        # new pool; the forking thread would wait for ever on the parent's.
        threading.stack_size(_STACK_BYTES)
        thread = threading.Thread(target=attempt)
        thread.start()
        thread.join()
    finally:
        os._exit(0)


def _portable(error: BaseException, log: Path) -> MobilepackError:
    if isinstance(error, MobilepackError):
        return error
    if isinstance(error, OSError):
        return from_os_error(error)
    return MobilepackError(f"{summarize(error)}\nThe whole traceback is in the log: {log}")


def _reap(child: _Child[T]) -> int:
    os.kill(child.pid, signal.SIGKILL)  # a child that has already died keeps its own status
    child.pipe.close()
    return os.waitstatus_to_exitcode(os.waitpid(child.pid, 0)[1])


def _crashed(child: _Child[T], status: int, log: Path) -> MobilepackError:
    with log.open("rb") as stream:
        stream.seek(max(0, log.stat().st_size - 4096))
        last = tail(stream.read().decode(errors="replace"), lines=4)
    hint = " The system may have run out of memory." if status == -signal.SIGKILL else ""
    return MobilepackError(
        f"Crashed ({ending(status)}) at this step: {child.step}.{hint}\n{last}\nLog: {log}"
    )
