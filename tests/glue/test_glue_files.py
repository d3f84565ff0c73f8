"""What the glue writes for each format, with no compiler."""

import subprocess
import sys

import pytest

from mobilepack import formats, glue
from mobilepack.glue.interface import Interface
from tests.glue.scenario import RECIPE, record, spec

SCORES = [spec("scores", "float32", 1, 2)]


def write(folder, platform, format, version=None, labels=None):
    known = formats.get(format)
    version = version or known.versions[platform]
    glue.write(
        record("my net", platform, SCORES, format, version, model_file=f"model{known.suffix}"), folder, labels
    )
    return {file.name: file.read_text() for file in folder.glob("app/**/*") if file.is_file()}


@pytest.mark.parametrize(
    ("format", "version", "dependency", "kept"),
    [
        ("onnx", "1.29", "com.microsoft.onnxruntime:onnxruntime-android:1.29.0", "ai.onnxruntime"),
        ("lite", "2.1.0", "org.pytorch:pytorch_android_lite:2.1.0", "com.facebook.jni"),
        ("executorch", "1.5.1", "org.pytorch:executorch-android:1.5.1", "org.pytorch.executorch"),
        ("litert", "2.3.0", "com.google.ai.edge.litert:litert:2.3.0", "org.tensorflow.lite"),
        ("litert", "2.14", "org.tensorflow:tensorflow-lite:2.14.0", "org.tensorflow.lite"),
    ],
)
def test_android(tmp_path, format, version, dependency, kept):
    files = write(tmp_path, "android", format, version)
    suffix = formats.get(format).suffix
    assert f'implementation("{dependency}")' in files["build.gradle.kts"]
    assert f'noCompress += "{suffix[1:]}"' in files["build.gradle.kts"]
    assert f"-keep class {kept}.** {{ *; }}" in files["proguard-rules.pro"]
    assert f'ASSET = "my_net_model{suffix}"' in files["MyNetModel.kt"]
    assert [name for name in files if name.endswith("Engine.kt") and name != "Engine.kt"] == [
        f"{format.capitalize()}Engine.kt"
    ]


@pytest.mark.parametrize(
    ("format", "line", "suffix"),
    [
        ("onnx", "pod 'onnxruntime-c', '1.32.0'", "ort"),
        ("lite", "pod 'LibTorch-Lite', '1.13.0.1'", "ptl"),
        ("coreml", "renamed to `my_net_model.mlpackage`", "mlmodelc"),
        ("executorch", 'branch: "swiftpm-1.5.1"', "pte"),
        ("litert", "pod 'TensorFlowLiteSwift'", "tflite"),
    ],
)
def test_ios(tmp_path, format, line, suffix):
    files = write(tmp_path, "ios", format)
    assert line in files["README.md"] and f'withExtension: "{suffix}"' in files["MyNetModel.swift"]
    assert f"final class {format.capitalize()}Engine" in files[f"{format.capitalize()}Engine.swift"]


def test_a_platform_without_glue_gets_none(tmp_path):
    assert write(tmp_path, "jetson", "tensorrt") == {}


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        ("model", "NetModel"),
        ("猫", "NetModel"),
        ("ML", "MlModel"),
        ("resnet18.a1_in1k", "Resnet18A1In1kModel"),
        ("../x", "XModel"),
    ],
)
def test_type_names(name, wanted):
    assert Interface(record(name, "ios", SCORES), None).type_name == wanted


def test_only_a_row_of_scores_is_classified():
    assert Interface(record("a", "ios", SCORES), ["no", "yes"]).classifies
    assert not Interface(
        record("a", "ios", [spec("masks", "float32", 1, 2, 8, 2)], image=RECIPE), ["no", "yes"]
    ).classifies


def test_a_type_that_apps_lack_is_given_as_the_file_stores_it(tmp_path):
    glue.write(record("wide", "android", [spec("depth", "uint16", 4, stored_dtype="int32")]), tmp_path, None)
    assert "fun run(depth: IntArray)" in (tmp_path / "app/kotlin/mobilepack/WideModel.kt").read_text()


def test_no_framework_is_imported():
    code = (
        "import sys; from mobilepack import formats, glue; [formats.part(n, 'glue') for n in formats.names()]"
    )
    modules = subprocess.check_output(
        [sys.executable, "-c", f"{code}; print(*sys.modules)"], text=True
    ).split()
    assert not {"torch", "onnx", "onnxruntime", "coremltools"} & set(modules)
