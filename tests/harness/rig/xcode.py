"""Stands in for xcrun, xcodegen, pod and xcodebuild: `python xcode.py STATE TOOL ARGUMENTS...`.

It answers as their documentation says, and "launches" the real Swift harness, built for Linux.
"""

import json
import shutil
import subprocess
import sys
from pathlib import Path

state, tool, *words = Path(sys.argv[1]), *sys.argv[2:]
settings = json.loads((state / "settings.json").read_text())
documents = state / "data/Documents"
with (state / "log").open("a") as log:
    print(tool, *words, file=log)


def option(name: str) -> str:
    return words[words.index(name) + 1]


def answer(result: dict) -> None:
    Path(option("--json-output")).write_text(json.dumps({"result": result}))


def copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copytree(source, target, dirs_exist_ok=True) if source.is_dir() else shutil.copyfile(
        source, target
    )


def launch() -> None:
    arguments = words[[word.startswith("mobilepack.harness") for word in words].index(True) + 1 :]
    if arguments[0] == "remove":
        shutil.rmtree(documents / arguments[1], ignore_errors=True)
    elif settings.get("crash"):
        (documents / arguments[1] / "outputs").mkdir(parents=True)
        print("Fatal error: Index out of range", file=sys.stderr)
    else:
        subprocess.run([*settings["harness"], *(documents / path for path in arguments[:2]), *arguments[2:]])


if tool == "xcodebuild":
    sdk = "iphonesimulator" if "Simulator" in option("-destination") else "iphoneos"
    copy(Path("Sources"), Path(f"build/Build/Products/Release-{sdk}/Harness.app"))
elif settings.get("locked") and words[:2] == ["devicectl", "device"]:
    sys.exit("ERROR: The operation failed because the device was still locked.")
match words if tool == "xcrun" else []:
    case ["simctl", "list", *_]:
        print(json.dumps({"devices": settings["simulators"]}))
    case ["simctl", "install", _, app]:
        copy(Path(app), state / "app")
    case ["simctl", "get_app_container", _, _, kind]:
        print(state / kind) if (state / "app").exists() else sys.exit("No such app")
    case ["simctl", "launch", *_] | ["devicectl", "device", "process", "launch", *_]:
        launch()
    case ["devicectl", "list", *_]:
        answer({"devices": settings["phones"]})
    case ["devicectl", "device", "info", "files", *_]:
        names = (str(file.relative_to(documents.parent)) for file in documents.rglob("*"))
        answer({"files": [{"relativePath": name} for name in names]})
    case ["devicectl", "device", *_]:
        if "copy" in words:  # an absolute path is the Mac's
            copy(documents.parent / option("--source"), documents.parent / option("--destination"))
        answer({})
