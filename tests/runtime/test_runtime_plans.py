"""What each format plans, checked with the vendors' own generators and real tools where they can run here."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from mobilepack import formats
from mobilepack.core.errors import CheckFailed, MobilepackError, NotRun
from mobilepack.core.files import cached_folder
from mobilepack.formats.executorch.reduce import RELINK
from mobilepack.formats.lite.reduce import PAGES
from mobilepack.runtimes import builder, debian, tools
from mobilepack.runtimes.alignment import check_pages
from mobilepack.runtimes.plan import Plan, Request, script
from mobilepack.runtimes.targets import TARGETS

MANIFESTS = {
    "onnx": "ai.onnx;14;Relu\n",
    "lite": "- aten::add.Tensor\n- aten::relu\n",
    "executorch": "# backend: XnnpackBackend\n- op: add.out\n- op: _softmax.out\n",
    "litert": "CONV_2D 1-3\n",
}
SERVED = [
    *(("onnx", version, target) for version in ("1.21.0", "1.32.0") for target in TARGETS),
    *(("lite", "2.1.0", target) for target in ("android", "ios", "host")),
    ("executorch", "1.5.1", "android"),
    *(("litert", version, target) for version in ("2.14", "2.3.0") for target in ("android", "ios")),
]


def plan(format: str, version: str, target: str, source: Path | None = None, manifest: str = "") -> Plan:
    request = Request(manifest or MANIFESTS[format], (Path("model"),), version, TARGETS[target], source)
    return formats.part(format, "reduce").plan(request)


@pytest.mark.parametrize(("format", "version", "target"), SERVED)
def test_a_plan_is_a_script_for_any_machine(format, version, target):
    text = script(plan(format, version, target), None)
    subprocess.run(["sh", "-n"], input=text, text=True, check=True)
    assert sys.prefix not in text
    assigned = set(re.findall(r"^([A-Z]+)=", text, re.MULTILINE))
    assert set(re.findall(r'"\$\{([A-Z]+)\}"', text)) <= assigned


@pytest.mark.parametrize(
    ("format", "version", "target", "message"),
    [
        ("lite", "2.14.1", "android", "no mobile build scripts"),
        ("lite", "2.1.0", "linux-arm64", "do not build for linux-arm64"),
        ("executorch", "1.5.1", "ios", "Android only"),
        ("litert", "2.3.0", "host", "register_ops.cc"),
    ],
)
def test_what_cannot_be_built_is_refused_with_a_way_on(format, version, target, message):
    with pytest.raises(MobilepackError, match=message):
        plan(format, version, target)


@pytest.mark.parametrize("format", MANIFESTS)
def test_a_folder_that_is_not_the_source_is_named(format, tmp_path):
    with pytest.raises(MobilepackError, match="is not"):
        plan(format, formats.get(format).versions["android"], "android", tmp_path)


def test_the_source_decides_the_version(tmp_path):
    (tmp_path / "VERSION_NUMBER").write_text("1.21.0\n")
    assert plan("onnx", "1.32.0", "host", tmp_path).version == "1.21.0"


def test_android_without_an_ndk_says_so(tmp_path, monkeypatch):
    for name in ("ANDROID_HOME", "ANDROID_SDK_ROOT", "ANDROID_NDK_HOME", "ANDROID_NDK"):
        monkeypatch.delenv(name, raising=False)
    with pytest.raises(NotRun, match=r"Android NDK.*ANDROID_NDK_HOME"):
        builder.build(plan("onnx", "1.32.0", "android"), tmp_path, "")


def test_the_vendors_android_settings_align_both_libraries():
    settings = json.loads(plan("onnx", "1.32.0", "android").files["settings.json"])
    assert settings["build_abis"] == ["arm64-v8a", "x86_64"]
    assert sum("max-page-size=16384" in flag for flag in settings["build_params"]) == 2


def test_executorch_builds_only_the_parts_that_the_manifest_uses():
    quantized = "- op: add.out\n- func: quantized_decomposed::quantize_per_tensor.out\n"
    plain, other = (plan("executorch", "1.5.1", "android", manifest=text) for text in ("", quantized))
    assert {"-DEXECUTORCH_BUILD_XNNPACK=ON", "-DEXECUTORCH_BUILD_KERNELS_QUANTIZED=OFF"} <= set(
        plain.steps[1].command
    )
    assert {"-DEXECUTORCH_BUILD_XNNPACK=OFF", "-DEXECUTORCH_BUILD_KERNELS_QUANTIZED=ON"} <= set(
        other.steps[1].command
    )
    assert yaml.safe_load(other.files["selected.yaml"]) == [{"op": "add.out"}]


def test_executorchs_generator_reads_the_selection(tmp_path):
    generator = pytest.importorskip("executorch.codegen.tools.gen_oplist")
    (tmp_path / "in.yaml").write_text(plan("executorch", "1.5.1", "android").files["selected.yaml"])
    generator.gen_oplist(str(tmp_path / "out.yaml"), ops_schema_yaml_path=str(tmp_path / "in.yaml"))
    assert set(yaml.safe_load((tmp_path / "out.yaml").read_text())["operators"]) == {
        "aten::add.out",
        "aten::_softmax.out",
    }


# The shape of ExecuTorch's project: tables are linked whole, the JNI library takes the full one, and the selected
# one is defined after it.
STAND_IN = """
cmake_minimum_required(VERSION 3.24)
project(executorch C)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
function(table name)
  file(WRITE ${CMAKE_BINARY_DIR}/${name}.c "const char table_${name}[] = \\"in ${name}\\";")
  add_library(${name} STATIC ${CMAKE_BINARY_DIR}/${name}.c)
  target_link_options(${name} INTERFACE "SHELL:LINKER:--whole-archive $<TARGET_FILE:${name}> LINKER:--no-whole-archive")
endfunction()
table(optimized_native_cpu_ops_lib)
table(xnnpack_backend)
add_subdirectory(android)
table(executorch_selected_kernels)
"""
STAND_IN_JNI = """
project(executorch_jni C)
add_library(executorch_jni SHARED jni.c)
target_link_libraries(executorch_jni optimized_native_cpu_ops_lib xnnpack_backend)
"""


@pytest.mark.rig
def test_executorchs_jni_library_is_relinked_to_the_selected_kernels(tmp_path):
    (tmp_path / "android").mkdir()
    files = {"CMakeLists.txt": STAND_IN, "android/CMakeLists.txt": STAND_IN_JNI, "android/jni.c": "int jni;"}
    for name, text in {**files, "relink.cmake": RELINK}.items():
        (tmp_path / name).write_text(text)
    hook = f"-DCMAKE_PROJECT_INCLUDE={tmp_path}/relink.cmake"
    subprocess.run(["cmake", "-B", "build", hook], cwd=tmp_path, check=True)
    subprocess.run(["cmake", "--build", "build", "--target", "executorch_jni"], cwd=tmp_path, check=True)
    library = (tmp_path / "build/android/libexecutorch_jni.so").read_bytes()
    assert b"in executorch_selected_kernels" in library
    assert b"in xnnpack_backend" in library
    assert b"in optimized_native_cpu_ops_lib" not in library


@pytest.mark.rig
def test_lites_hook_aligns_what_clang_links(tmp_path):
    (tmp_path / "jni.c").write_text("int jni;")
    clang = [*tools.require_clang(TARGETS["linux-arm64"].slices[0]).command, "-Werror", "-fPIC"]

    def link(settings):
        environment = {**os.environ, **settings}
        subprocess.run([*clang, "-c", "jni.c"], cwd=tmp_path, env=environment, check=True)
        flags = ["-shared", "-fuse-ld=lld", "-Wl,-z,max-page-size=4096"]  # the default of NDKs before r28
        subprocess.run([*clang, *flags, "jni.o", "-o", "jni.so"], cwd=tmp_path, env=environment, check=True)
        check_pages(tmp_path / "jni.so")

    with pytest.raises(CheckFailed, match=r"jni\.so aligned for pages under 16 KB"):
        link({})
    link(PAGES)


@pytest.mark.rig
def test_pytorchs_generator_reads_the_lite_list(tmp_path):
    def fetch(folder):
        with debian.archive("trixie", "amd64", sources=True) as archive:
            archive.unpack_sources({"pytorch": folder / "pytorch"})

    source = cached_folder("test-sources", "pytorch", fetch) / "pytorch"
    planned = plan("lite", "2.1.0", "host", source)
    with pytest.raises(NotRun, match="third_party"):
        tools.check(planned.needs)
    check_only = Plan(
        planned.version, planned.release, (), planned.files, planned.steps[:1], "selected_mobile_ops.h"
    )
    header = builder.build(check_only, source, recipe=str(tmp_path)).read_text()
    assert "#define TORCH_OPERATOR_WHITELIST aten::add.Tensor;aten::relu;" in header
