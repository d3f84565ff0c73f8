"""Building the harness app for one runtime: XcodeGen, CocoaPods where the runtime is a pod, then xcodebuild."""

import hashlib
import json
import os
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from mobilepack.core import progress
from mobilepack.core.errors import NotRun
from mobilepack.core.files import cached_folder
from mobilepack.core.process import run_tool
from mobilepack.runtimes.mobile import IosRuntime, harness_folder, swift_sources


@dataclass(frozen=True)
class Destination:
    sdk: str
    specifier: str
    """As xcodebuild takes it."""
    architecture: str
    team: str | None = None


@dataclass(frozen=True)
class App:
    path: Path
    identifier: str
    stamp: str
    """A file that only this very build holds, which shows whether an installed app is current."""


def build_app(format: str, runtime: IosRuntime, destination: Destination) -> App:
    sources = swift_sources("Runtime", "Harness", f"Engines/{format}")
    sources.append(harness_folder("ios-harness") / "App/HarnessApp.swift")
    ingredients = [*(file.read_bytes() for file in sources), repr((runtime, destination)).encode()]
    key = hashlib.sha256(b"\0".join(ingredients)).hexdigest()[:16]
    # An identifier can be registered by one team only.
    identifier = f"mobilepack.harness.{destination.team or 'simulator'}"
    stamp = f"build-{key}.txt"

    def write_project(folder: Path) -> None:
        needed = {"xcodegen": "xcodegen"} | ({"pod": "cocoapods"} if runtime.pod else {})
        if lacking := [package for tool, package in needed.items() if not shutil.which(tool)]:
            raise NotRun(f"The iOS harness needs more tools. Install them: brew install {' '.join(lacking)}")
        progress.report(f"Preparing the iOS harness for {format} (once)")
        (folder / "Sources").mkdir()
        for file in sources:
            shutil.copyfile(file, folder / "Sources" / file.name)
        (folder / "Sources" / stamp).write_text(key)
        headers = [file.name for file in sources if file.suffix == ".h"]
        project = _project(format, runtime, identifier, headers)
        (folder / "project.json").write_text(json.dumps(project, indent=1))
        run_tool(["xcodegen", "generate", "--spec", "project.json"], cwd=folder, failure="XcodeGen failed")
        if runtime.pod:
            name, version = runtime.pod
            (folder / "Podfile").write_text(
                f"platform :ios, '{runtime.minimum_ios}'\ntarget 'Harness' do\n"
                f"  use_frameworks! :linkage => :static\n  pod '{name}', '{version}'\nend\n"
            )
            run_tool(
                ["pod", "install"],
                cwd=folder,
                env={**os.environ, "LANG": "en_US.UTF-8", "COCOAPODS_DISABLE_STATS": "1"},
                failure=f"The pod {runtime.dependency} could not be fetched, and no other version is run in its place",
            )
        _xcodebuild(folder, runtime, destination)

    folder = cached_folder("ios-harness", key, write_project)
    if destination.team:
        _xcodebuild(folder, runtime, destination)  # signs it again if its profile has expired
    return App(folder / f"build/Build/Products/Release-{destination.sdk}/Harness.app", identifier, stamp)


def _project(format: str, runtime: IosRuntime, identifier: str, headers: list[str]) -> dict[str, Any]:
    settings = {
        "PRODUCT_BUNDLE_IDENTIFIER": identifier,
        "GENERATE_INFOPLIST_FILE": "YES",
        "INFOPLIST_KEY_UILaunchScreen_Generation": "YES",
        "CURRENT_PROJECT_VERSION": "1",
        "MARKETING_VERSION": "1.0",
        "ASSETCATALOG_COMPILER_APPICON_NAME": "",
        "ENABLE_USER_SCRIPT_SANDBOXING": "NO",  # CocoaPods' build phases write outside it
        "SWIFT_VERSION": "5",
        "SWIFT_ACTIVE_COMPILATION_CONDITIONS": format.upper(),
        **({"SWIFT_OBJC_BRIDGING_HEADER": f"Sources/{headers[0]}"} if headers else {}),
        **dict(runtime.settings),
    }
    package = runtime.package
    products = package.products if package else ()
    return {
        "name": "Harness",
        "packages": {"runtime": {"url": package.url, "branch": package.branch}} if package else {},
        "targets": {
            "Harness": {
                "type": "application",
                "platform": "iOS",
                "deploymentTarget": runtime.minimum_ios,
                "sources": ["Sources"],
                "settings": {"base": settings},
                "dependencies": [{"package": "runtime", "product": product} for product in products],
                "scheme": {},
            }
        },
    }


def _xcodebuild(folder: Path, runtime: IosRuntime, destination: Destination) -> None:
    project = ["-workspace", "Harness.xcworkspace"] if runtime.pod else ["-project", "Harness.xcodeproj"]
    signing = ["CODE_SIGNING_ALLOWED=NO"]
    if destination.team:
        automatic = ["-allowProvisioningUpdates", "-allowProvisioningDeviceRegistration"]
        signing = [*automatic, f"DEVELOPMENT_TEAM={destination.team}"]
    options = ["-scheme", "Harness", "-configuration", "Release", "-derivedDataPath", "build", "-quiet"]
    where = ["-destination", destination.specifier, f"ARCHS={destination.architecture}"]
    run_tool(
        ["xcodebuild", *project, *options, *where, *signing],
        cwd=folder,
        failure="The iOS harness did not build",
    )
