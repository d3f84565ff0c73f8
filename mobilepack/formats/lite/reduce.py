"""The plan for a reduced PyTorch Mobile, through PyTorch's own build scripts."""

from mobilepack.core.errors import MobilepackError
from mobilepack.formats.lite import release
from mobilepack.runtimes import tools
from mobilepack.runtimes.plan import Plan, Release, Request, Step
from mobilepack.runtimes.targets import PAGE_ALIGNMENT, Target

_REPOSITORY = "https://github.com/pytorch/pytorch.git"
_LIST = "selected_ops.yaml"
_FIRST_WITHOUT_SCRIPTS = (2, 9, 0)
# The manifest is a root list. With TRACING_BASED=1 the scripts would expect the other schema, so a value left in
# the user's shell is overridden.
_SELECTION = {
    "SELECTED_OP_LIST": f"${{WORK}}/{_LIST}",
    "TRACING_BASED": "0",
    "BUILD_LITE_INTERPRETER": "1",
    "MAX_JOBS": "${JOBS}",
    # CMake 4 refuses the oldest of the submodules' projects without this.
    "CMAKE_POLICY_VERSION_MINIMUM": "3.5",
}
# Clang's own hook for adding arguments. It reaches the libraries that Gradle builds, which no CMake setting of
# the scripts does, and leaves the checkout unedited.
PAGES = {"CCC_OVERRIDE_OPTIONS": f"#+-Qunused-arguments +{PAGE_ALIGNMENT}"}


def plan(request: Request) -> Plan:
    version = request.source_version("version.txt", "PyTorch") or ".".join(map(str, release(request.version)))
    if release(version) >= _FIRST_WITHOUT_SCRIPTS:
        raise MobilepackError(
            f"PyTorch {version} has no mobile build scripts: they left in 2.9. Build the bundle with "
            "--runtime-version 2.1.0, or move to --format executorch."
        )
    # Seconds, against hours for the build, so a list that the generator cannot read stops here.
    generator = ("${PYTHON}", "-m", "tools.lite_interpreter.gen_selected_mobile_ops_header")
    check = Step(
        "Checking the operator list with PyTorch's generator",
        (*generator, "--yaml_file_path", _SELECTION["SELECTED_OP_LIST"], "--output_file_path", "${WORK}"),
        cwd="${SOURCE}",
    )
    needs, steps, product = _for_target(request.target, f"Building PyTorch Mobile {version}")
    return Plan(
        version,
        Release(_REPOSITORY, f"v{version}", submodules=True),
        (tools.CMAKE, tools.module("yaml", "pyyaml"), *needs, *_submodules(request)),
        {_LIST: request.manifest},
        (check, *steps),
        product,
    )


def _for_target(target: Target, title: str) -> tuple[tuple[tools.Need, ...], list[Step], str]:
    if target.system == "android":
        places = {"ANDROID_HOME": "${SDK}", "ANDROID_NDK": "${NDK}", "BUILD_ROOT": "${WORK}"}
        script = ("bash", "scripts/build_pytorch_android.sh", ",".join(part.name for part in target.slices))
        built = "${SOURCE}/android/pytorch_android/build/outputs/aar/pytorch_android-release.aar"
        product = "pytorch_android_lite.aar"
        steps = [
            Step(title, script, "${SOURCE}", {**_SELECTION, **places, **PAGES}),
            Step("Collecting the AAR", ("cp", built, product)),
        ]
        return (tools.SDK, tools.NDK, tools.JDK), steps, product
    if target.system == "ios":
        script = ("bash", "scripts/build_ios.sh", "-DCMAKE_INSTALL_PREFIX=${WORK}/LibTorch-Lite")
        settings = {"IOS_PLATFORM": "OS", "IOS_ARCH": "arm64", "BUILD_ROOT": "${WORK}/build"}
        return (tools.XCODE,), [Step(title, script, "${SOURCE}", {**_SELECTION, **settings})], "LibTorch-Lite"
    if target.name == "host":
        script = ("bash", "scripts/build_mobile.sh", "-DCMAKE_INSTALL_PREFIX=${WORK}/libtorch-lite")
        steps = [Step(title, script, "${SOURCE}", {**_SELECTION, "BUILD_ROOT": "${WORK}/build"})]
        return (tools.program("c++", "apt-get install g++"),), steps, "libtorch-lite"
    raise MobilepackError(
        f"PyTorch's mobile scripts do not build for {target.name}. Use an Android target, ios or host."
    )


def _submodules(request: Request) -> tuple[tools.Need, ...]:
    if (source := request.source) is None:
        return ()
    how = (
        "run `git submodule update --init --recursive` in a git checkout; Debian's source package lacks them"
    )
    return (
        tools.Need("PyTorch's third_party folders", how, lambda: any(source.glob("third_party/XNNPACK/*"))),
    )
