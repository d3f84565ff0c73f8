"""The plan for a reduced ONNX Runtime. Every target shares it, and differs only in compiler and packaging.

Release 1.21, whose source Debian has, is compiled directly (build.py). Any other goes through the vendor's
scripts (vendor.py), because the direct build knows that release's files by name.
"""

from mobilepack.core.process import run_tool
from mobilepack.formats.onnx.reduce import vendor
from mobilepack.formats.onnx.reduce.sources import checkout_in, prepare_source, version_of
from mobilepack.runtimes import tools
from mobilepack.runtimes.plan import Plan, Release, Request, Step
from mobilepack.runtimes.targets import Slice

__all__ = ["plan", "prepare_source"]

AAR = "onnxruntime.aar"
_MANIFEST = "operators.config"
_REPOSITORY = "https://github.com/microsoft/onnxruntime.git"


def plan(request: Request) -> Plan:
    version = version_of(checkout_in(request.source)) if request.source else request.version
    release = Release(_REPOSITORY, f"v{version}")
    return (_direct if version.startswith("1.21.") else vendor.plan)(request, version, release)


def library_name(part: Slice) -> str:
    return "libonnxruntime.so" if part.system in ("linux", "android") else "libonnxruntime.dylib"


def _direct(request: Request, version: str, release: Release) -> Plan:
    target = request.target
    needs = [*map(tools.clang_need, target.slices), tools.NINJA, _PROTOC]
    command = ("${PYTHON}", "-m", __name__, "${SOURCE}", f"${{WORK}}/{_MANIFEST}", target.name, "${WORK}")
    steps = [Step(f"Compiling ONNX Runtime {version} for {target.name}", command)]
    product = f"{target.slices[0].name}/{library_name(target.slices[0])}"
    if target.system == "android":
        needs.append(tools.JDK)
        product = AAR
    elif target.system == "ios":
        product = "onnxruntime.xcframework"
        inputs = (
            word for part in target.slices for word in ("-framework", f"{part.name}/onnxruntime.framework")
        )
        steps += [
            Step("Removing the last xcframework", ("rm", "-rf", product)),
            Step(
                "Making the xcframework", ("xcodebuild", "-create-xcframework", *inputs, "-output", product)
            ),
        ]
    return Plan(
        version, release, (tools.MOBILEPACK, *needs), {_MANIFEST: request.manifest}, tuple(steps), product
    )


def _protoc() -> bool:
    """Generated code compiles only against the protobuf of its own release."""
    return bool(tools.which("protoc")) and " 3.21." in run_tool(["protoc", "--version"]).stdout


_PROTOC = tools.Need("protoc 3.21", "apt-get install protobuf-compiler, or brew install protobuf@21", _protoc)
