"""What is particular to Core ML: its interface, float16, compressed weights, and the evaluator's limits."""

import dataclasses
import subprocess
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image
from torch import nn

import mobilepack
from mobilepack import formats
from mobilepack.core.errors import ConversionFailed, MobilepackError, NotRun
from mobilepack.core.files import files_under, sha256
from mobilepack.formats.coreml import export, manifest, package, specification
from mobilepack.formats.coreml.evaluator.program import Program
from mobilepack.formats.coreml.evaluator.saved import read_model
from mobilepack.formats.coreml.tools import ct, mb
from mobilepack.runtimes.session import Session
from mobilepack.source.subject import from_module
from tests.formats.lite_coreml import Function, Written, dynamic, request_for, with_statistics, write


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def small_cnn():
    return with_statistics(
        nn.Sequential(
            nn.Conv2d(3, 8, 3, bias=False), nn.BatchNorm2d(8), nn.ReLU(), nn.Flatten(), nn.Linear(192, 5)
        )
    )


def test_batch_norm_is_folded_unless_the_pass_is_dropped(tmp_path):
    subject = from_module(small_cnn(), (torch.randn(1, 3, 6, 8),))
    folded = write(subject, None, "export", "coreml", "15", tmp_path / "a")
    plain = write(subject, None, "export", "coreml", "26", tmp_path / "b", dropped=folded.exported.passes)
    for written in (folded, plain):
        written.assert_matches()
    assert "batch_norm" not in folded.operators
    assert "batch_norm" in plain.operators
    assert manifest.merge([folded.operators, plain.operators]) == plain.operators
    assert [read_model(w.request.model_path)[1].specificationVersion for w in (folded, plain)] == [6, 10]

    again = write(subject, None, "export", "coreml", "15", tmp_path / "c")
    assert sha256(again.request.model_path) == sha256(folded.request.model_path)
    loaded = ct.models.MLModel(str(folded.request.model_path), skip_model_load=True)
    assert ct.optimize.coreml.get_weights_metadata(loaded, weight_threshold=100)  # Apple's reader takes it


@pytest.mark.parametrize("version", ["14", "20", "latest", ""])
def test_an_ios_without_ml_programs_is_refused(version):
    with pytest.raises(MobilepackError, match="Use 15"):
        specification(version)


def test_pixels_become_an_rgb_image(tmp_path):
    (tmp_path / "photos").mkdir()
    for index, pixels in enumerate(np.random.default_rng(0).integers(256, size=(3, 6, 8, 3), dtype=np.uint8)):
        Image.fromarray(pixels).save(tmp_path / "photos" / f"{index}.png")
    recipe = {
        "size": (6, 8),
        "fit": "stretch",
        "channels": "BGR",
        "mean": (0.1, 0.5, 0.9),
        "std": (0.2, 0.3, 0.4),
    }
    bundle = mobilepack.build(
        small_cnn(), tmp_path / "photos", platform="ios", image=recipe, out=tmp_path / "out"
    )
    path = tmp_path / "out" / "model.mlpackage"
    image = read_model(path)[1].description.input[0].type.imageType
    assert (image.height, image.width, image.colorSpace) == (6, 8, image.RGB)
    assert bundle.record.checks[0].place == ("host" if sys.platform == "darwin" else "evaluated")
    assert not any(str(tmp_path).encode() in file.read_bytes() for file in files_under(path))


def _sequence(x, y, embed, conv):
    length = x.shape[1]
    hidden = x + embed(y) + embed(torch.arange(length) % 5)
    heads = hidden.view(x.shape[0], length, 2, 2).transpose(1, 2)
    mask = (y > 0)[:, None, None, :].expand(-1, 1, length, -1)
    attended = F.scaled_dot_product_attention(heads, heads, heads, attn_mask=mask)
    causal = F.scaled_dot_product_attention(heads, heads, heads, is_causal=True)
    wide = conv(hidden.transpose(1, 2))
    return (
        attended.transpose(1, 2).flatten(2),
        causal,
        wide,
        hidden[:, -1],
        hidden[:, : length // 2 + 1] / length,
    )


def test_dynamic_axes_have_ranges(tmp_path):
    model = Function(_sequence, embed=nn.Embedding(5, 4), conv=nn.Conv1d(4, 3, 3, 2, 1))
    example = torch.randn(2, 7, 4), torch.randint(5, (2, 7))
    subject = dynamic(model, example, "x:batch=1..3,length=3..20,4", "y:batch=1..3,length=3..20")
    written = write(subject, None, "export", "coreml", "17", tmp_path)
    written.assert_matches()
    ids = read_model(written.request.model_path)[1].description.input[1]
    array = ids.type.multiArrayType
    assert (ids.name, array.dataType, list(array.shape)) == ("y", array.INT32, [2, 7])
    assert [(r.lowerBound, r.upperBound) for r in array.shapeRange.sizeRanges] == [(1, 3), (3, 20)]
    with pytest.raises(ValueError, match="the file takes"):
        Program(written.request.model_path)({"x": np.zeros((1, 21, 4), "f4"), "y": np.zeros((1, 21), "i4")})


def _recurrent(x, y, gru, lstm):
    return {"gru": gru(x)[0], "lstm": lstm(x * y)[0], "positive": x.sum() > 0}


@pytest.mark.parametrize("route", ["export", "trace"])
def test_recurrent_layers_take_any_length(route, tmp_path):
    model = Function(_recurrent, gru=nn.GRU(4, 3), lstm=nn.LSTM(4, 3, bidirectional=True))
    subject = dynamic(model, (torch.randn(5, 1, 4), torch.tensor(2)), "x:length=2..9,1,4")
    written = write(subject, None, route, "coreml", "17", tmp_path)
    written.assert_matches()
    assert {"while_loop", "lstm"} <= set(written.operators.split())


def _overflowing(x, y, linear):
    scores = linear(x) + (1 - y) * torch.finfo(torch.float32).min
    large = x + 300
    return scores.softmax(-1), linear(large * torch.rsqrt(large.pow(2).mean(-1, keepdim=True)) + x)


def test_float16_keeps_masks_and_squares_in_float32(tmp_path):
    model = Function(_overflowing, linear=nn.Linear(16, 16))
    request = request_for(
        from_module(model, (torch.randn(3, 16), torch.ones(3, 16))), "export", "coreml", "17", tmp_path
    )
    request = dataclasses.replace(request, cases=request.cases[:1])  # which masks nothing
    exported = export.write(request, half=True)
    assert "cast" in Written("coreml", request, exported).operators
    x, mask = torch.randn(3, 16), torch.ones(3, 16).tril(-1)
    outputs = Program(request.model_path)({"x": x.numpy(), "y": mask.numpy()})
    for actual, expected in zip(outputs.values(), model(x, mask), strict=True):
        assert actual.dtype == np.float32
        np.testing.assert_allclose(actual, expected.detach(), atol=exported.tolerance)
        assert not np.allclose(actual, expected.detach(), atol=1e-6)


def test_quantized_operators_stay_quantized(tmp_path):
    import torch.ao.quantization.fx._decomposed

    q = torch.ops.quantized_decomposed
    steps, scales = torch.randint(-127, 128, (4, 16), dtype=torch.int8), torch.rand(4) / 100

    def quantized(x, y):
        how = (0.03, 120, 0, 255, torch.uint8)
        weight = q.dequantize_per_channel(steps, scales, None, 0, -127, 127, torch.int8)
        return F.linear(q.dequantize_per_tensor(q.quantize_per_tensor(x, *how), *how), weight) + y

    written = write(
        Function(quantized), (torch.randn(2, 16), torch.randn(4)), "export", "coreml", "17", tmp_path
    )
    written.assert_matches()
    assert {"constexpr_affine_dequantize", "quantize", "dequantize"} <= set(written.operators.split())


def program_of(function, shape, target):
    return mb.program(input_specs=[mb.TensorSpec(shape)], opset_version=target)(function)


@pytest.mark.parametrize("target", [ct.target.iOS16, ct.target.iOS18], ids=str)
def test_compressed_weights_are_read_as_coremltools_reads_them(target, tmp_path):
    compress = ct.optimize.coreml
    weight = np.random.default_rng(0).normal(size=(8, 32)).astype(np.float32)
    blocks = (
        {"dtype": "int4", "granularity": "per_block", "block_size": 8} if target == ct.target.iOS18 else {}
    )
    for method, config in [
        (compress.linear_quantize_weights, compress.OpLinearQuantizerConfig(weight_threshold=1, **blocks)),
        (compress.palettize_weights, compress.OpPalettizerConfig("uniform", 6, weight_threshold=1)),
        (compress.prune_weights, compress.OpMagnitudePrunerConfig(0.6, weight_threshold=1)),
    ]:
        program = program_of(lambda x: mb.matmul(x=x, y=weight, name="out"), (8, 8), target)
        package.save(program, target.value, tmp_path / "float.mlpackage")
        model = ct.models.MLModel(str(tmp_path / "float.mlpackage"), skip_model_load=True)
        small = method(model, compress.OptimizationConfig(config))
        small.save(str(tmp_path / "small.mlpackage"))
        assert "constexpr_" in manifest.read(tmp_path / "small.mlpackage", "18")
        [dense] = compress.get_weights_metadata(compress.decompress_weights(small), 100).values()
        actual = Program(tmp_path / "small.mlpackage")({"x": np.eye(8, dtype=np.float32)})["out"]
        np.testing.assert_allclose(actual, dense.val, atol=1e-6)


def test_suppression_keeps_the_best_of_overlapping_boxes(tmp_path):
    boxes = np.array([[[0, 0, 2, 2], [0.1, 0, 2, 2], [5, 5, 2, 2]]], np.float32).swapaxes(1, 2).copy()

    def kept(x):
        *_, indices = mb.non_maximum_suppression(boxes=boxes, scores=x, iou_threshold=0.5, max_boxes=3)
        return mb.identity(x=indices, name="out")

    package.save(program_of(kept, (1, 1, 3), ct.target.iOS17), 8, tmp_path / "model.mlpackage")
    scores = np.array([[[0.5, 0.9, 0.7]]], np.float32)
    assert Program(tmp_path / "model.mlpackage")({"x": scores})["out"].tolist() == [[1, 2, -1]]


@pytest.mark.skipif(sys.platform == "darwin", reason="Core ML itself runs there")
def test_an_operator_that_the_evaluator_lacks_is_not_run(tmp_path):
    path = tmp_path / "model.mlpackage"
    package.save(
        program_of(lambda x: mb.reverse_sequence(x=x, lengths=[1, 2], batch_axis=1), (2, 2), ct.target.iOS17),
        8,
        path,
    )
    with (
        Session(sys.executable, formats.runner_path("coreml"), path, [], "17") as run,
        pytest.raises(NotRun, match="reverse_sequence"),
    ):
        run({"x": np.zeros((2, 2), np.float32)})


@pytest.mark.parametrize(
    ("function", "message"),
    [(lambda x, y: x[x > y], "sizes"), (lambda x, y: x.cummax(0)[0] + y, "cannot take aten.cummax")],
)
def test_what_core_ml_lacks_is_named(function, message, tmp_path):
    with pytest.raises(ConversionFailed, match=message):
        write(Function(function), (torch.randn(9), torch.randn(9)), "export", "coreml", "17", tmp_path)


def test_manifests_import_no_framework():
    code = "import sys, mobilepack.formats.coreml.manifest, mobilepack.formats.lite.manifest; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "coremltools"} & set(loaded.split())
