"""Real adb and real adbd, alone in a network namespace. Only getprop, logcat and app_process are stand-ins."""

import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

from mobilepack import formats
from mobilepack.devices.android import compiling
from mobilepack.devices.android.artifacts import fetch, jars
from tests.harness.rig import jvm
from tests.harness.rig.trixie import TRIXIE, program

HERE = Path(__file__).parent
# What adbd answers while it waits for the user to accept the key: a new challenge, each time.
_UNAUTHORIZED = """
import socket, struct
peer, _ = socket.create_server(("127.0.0.1", 7100)).accept()
stream = peer.makefile("rb")
for _ in range(2):
    stream.read(struct.unpack("<6I", stream.read(24))[3])
    peer.sendall(b"AUTH" + struct.pack("<5I", 1, 0, 20, 0, 0x48545541 ^ 0xFFFFFFFF) + bytes(20))
stream.read()
"""


def script(path: Path, body: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/bash\n{body}\n")
    path.chmod(0o755)


def wait_until(condition, what: str) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, f"Timed out waiting until {what}."
        time.sleep(0.05)


class AndroidRig:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._processes: list[subprocess.Popen] = []

    def __enter__(self) -> "AndroidRig":
        assert (TRIXIE / "usr/sbin/adbd").exists(), "Run .ci/rigs/android.sh first."
        shim = self.folder / "no_vsock.so"
        subprocess.run(["gcc", "-shared", "-fPIC", HERE / "no_vsock.c", "-o", shim], check=True)
        probe = [*program("usr/bin/perl", "--preload", str(shim)), "-e", "socket(S, 40, 1, 0); print 0 + $!"]
        denied = subprocess.check_output(probe, stderr=subprocess.STDOUT, env={})
        assert denied == b"97", "adbd must not start unless vsock is denied."
        holder = self._start(["unshare", "--net", "sh", "-c", "ip link set lo up && echo up && exec cat"])
        assert holder.stdout.readline() == b"up\n", "This rig needs the right to make namespaces."
        self._inside = ["nsenter", f"--net=/proc/{holder.pid}/ns/net"]
        settings = ["env", f"HOME={self.folder}", "ADB_MDNS=0", "ADB_EMU=0", "ADB_USB=0"]
        client = [*self._inside, *settings, *program("usr/lib/android-sdk/platform-tools/adb")]
        log = shlex.quote(str(self.folder / "adb.log"))
        script(self.folder / "bin/adb", f'echo "$*" >>{log}\nexec {shlex.join(client)} "$@"')
        self._start([*client, "nodaemon", "server"])
        wait_until(lambda: self._listens(5037), "the adb server listens")
        return self

    def __exit__(self, *_) -> None:
        for process in reversed(self._processes):
            process.kill()
            process.communicate()

    @property
    def path(self) -> str:
        return f"{self.folder / 'bin'}{os.pathsep}{os.environ['PATH']}"

    def adb(self, *words: str) -> str:
        return subprocess.run([self.folder / "bin/adb", *words], capture_output=True, text=True).stdout

    def commands(self) -> list[str]:
        """The adb commands since this was last called."""
        log = self.folder / "adb.log"
        lines = log.read_text().splitlines()
        log.write_text("")
        return lines

    def start_device(self, port: int, emulator: bool = True) -> str:
        home = self.folder / str(port)
        facts = {
            "product.model": "JVM",
            "product.cpu.abi": jvm.ABI,
            "build.version.sdk": 35,
            "boot.qemu": int(emulator),
        }
        script(
            home / "bin/getprop", "\n".join(f"echo '[ro.{key}]: [{value}]'" for key, value in facts.items())
        )
        script(home / "bin/logcat", "cat /data/crash.log")
        script(
            home / "bin/app_process",
            "[ -e /data/fault ] && source /data/fault\n"
            'grep -q classes.dex "$CLASSPATH" || exit 134\n'
            'installed=$(dirname "$CLASSPATH")\n'
            'while [ "$1" != / ]; do shift; done; shift\n'
            f'source {shlex.quote(str(self.folder))}/runtimes/"$(basename "$installed")"',
        )
        adbd = program(
            "usr/lib/android-sdk/platform-tools/adbd", "--preload", str(self.folder / "no_vsock.so")
        )
        alone = ["unshare", "--mount", "--pid", "--fork", "--kill-child"]
        self._start(
            [*self._inside, *alone, "env", f"ADBD_PORT={port}", "bash", HERE / "device.sh", home, *adbd]
        )
        wait_until(lambda: self._listens(port), "adbd listens")
        return f"127.0.0.1:{port}"

    def start_unauthorized_device(self) -> tuple[str, subprocess.Popen]:
        process = self._start([*self._inside, sys.executable, "-c", _UNAUTHORIZED])
        wait_until(lambda: self._listens(7100), "the locked device listens")
        return "127.0.0.1:7100", process

    def plug(self, serial: str, state: str = "device") -> None:
        self.adb("connect", serial)
        wait_until(lambda: f"{serial}\t{state}" in self.adb("devices"), f"{serial} is {state}")

    def teach(self, format: str, version: str) -> None:
        """Debian has no ART, so app_process runs the classes that the pushed dex was made from."""
        harness = compiling.prepare(format, formats.part(format, "glue").android(version))
        classes = [harness.folder / "classes.jar", *jars(harness.runtime, fetch(compiling.LIBRARIES))]
        pushed = "".join(
            f'[ -s "$installed/{file.name}" ] || exit 3\n' for file in harness.native_libraries(jvm.ABI)
        )
        command = shlex.join(jvm.java(harness.runtime, classes))
        script(self.folder / "runtimes" / f"{harness.folder.name}-{jvm.ABI}", f'{pushed}exec {command} "$@"')

    def _start(self, command: list) -> subprocess.Popen:
        with (self.folder / "rig.log").open("ab") as log:
            process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log)
        self._processes.append(process)
        return process

    def _listens(self, port: int) -> bool:
        return f":{port} " in subprocess.check_output([*self._inside, "ss", "-ltn"], text=True)
