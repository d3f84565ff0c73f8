"""What is particular to lite. Tests marked `rig` use the phones' own torch releases, which they download."""

import zipfile
from collections import OrderedDict

import pytest
import torch
import torch.nn.functional as F
import yaml
from torch import nn
from torch.jit.mobile import _export_operator_list, _load_for_lite_interpreter

from mobilepack.core.errors import ConversionFailed, MobilepackError
from mobilepack.formats.lite import FORMAT, manifest, release
from mobilepack.formats.lite.backport import backport
from mobilepack.source import torchscript
from mobilepack.source.subject import from_module
from tests.formats.lite_coreml import Function, dynamic, with_statistics, write

INSTALLED = torch.__version__.partition("+")[0]
PHONES = [pytest.param(version, marks=pytest.mark.rig) for version in FORMAT.versions.values()]


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


class Pair:
    def __init__(self, features: torch.Tensor, shift: torch.Tensor):
        self.features, self.shift = features, shift


class Awkward(nn.Module):
    """A folded batch norm, a permuted buffer, a plain object, a view after a convolution, and types that Java lacks."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, 4, 3, bias=False), nn.BatchNorm2d(4), nn.ReLU())
        self.head = nn.Linear(64, 3)
        self.register_buffer("shift", torch.randn(4, 4, 4).permute(2, 0, 1))

    def forward(self, image: torch.Tensor, keep: torch.Tensor):
        pair = Pair(self.stem(image), self.shift)
        features = pair.features + pair.shift
        named = OrderedDict([("flat", features.view(1, -1))])
        scores = self.head(named["flat"]) * keep
        return features, features.transpose(1, 3), scores.half(), scores > 0


def awkward():
    return from_module(
        with_statistics(Awkward()), (torch.randn(1, 3, 6, 6), torch.tensor([True, False, True]))
    )


class Newer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.RMSNorm(4)

    def forward(self, x: torch.Tensor, mask: torch.Tensor):
        few = x[:, :1]
        masked = torch.cat([torch.zeros_like(mask[:1]), mask[1:]])  # its first row attends to nothing
        return (
            self.norm(x),
            F.interpolate(x, scale_factor=2.0),  # whose other branches name operators that no phone has
            (x > 1).any((1, 2)),
            (x > -2).all((-1, 0), keepdim=True),
            few.squeeze((0, -3)),
            F.scaled_dot_product_attention(x, few, few, is_causal=True, enable_gqa=True),
            F.scaled_dot_product_attention(x, x, x, attn_mask=masked, scale=0.7),
            F.scaled_dot_product_attention(x, x, x, attn_mask=masked.float().log()),
            torch.nn.utils.rnn.pad_sequence([x[0, 0], x[0, 1, :1]], True, 2.0, "left"),
        )


def newer():
    example = torch.randn(1, 2, 5, 4), torch.rand(5, 5) > 0.3
    return dynamic(Newer(), example, "x:1,2,length=2..9,4", "mask:length=2..9,length=2..9")


@pytest.mark.parametrize("version", [INSTALLED, *PHONES])
def test_the_file_has_the_interface_that_an_app_needs(version, tmp_path):
    written = write(awkward(), None, "script", "lite", version, tmp_path)
    written.assert_matches(1e-3)  # the runner refuses an output that is not row-major
    signature = written.exported.signature
    assert [spec.stored_dtype for spec in (*signature.inputs, *signature.outputs)] == [
        None, "uint8", None, None, "float32", "uint8",
    ]  # fmt: skip
    operators = yaml.safe_load(written.operators)
    assert "aten::batch_norm" not in operators
    if version != INSTALLED:
        assert {"prepacked::conv2d_clamp_run", "prepacked::linear_clamp_run"} <= set(operators)
        assert "channels-last" in written.exported.passes
    with zipfile.ZipFile(written.request.model_path) as archive:
        contents = b"".join(map(archive.read, archive.namelist()))
    assert b"image: Tensor,\n    keep: Tensor" in contents
    assert __file__.encode() not in contents


def test_the_manifest_is_what_torch_lists(tmp_path):
    subject = from_module(with_statistics(Awkward().stem), (torch.randn(1, 3, 6, 6),))
    written = write(subject, None, "trace", "lite", INSTALLED, tmp_path / "a")
    module = _load_for_lite_interpreter(str(written.request.model_path))
    assert yaml.safe_load(written.operators) == sorted(_export_operator_list(module))
    image = torch.randn(1, 3, 6, 6)
    answer = module(image.contiguous(memory_format=torch.channels_last))  # one output comes bare
    assert answer.is_contiguous() and torch.equal(answer, module(image))
    unfolded = write(
        subject, None, "trace", "lite", INSTALLED, tmp_path / "b", dropped=written.exported.passes
    )
    assert "aten::batch_norm" in unfolded.operators
    assert manifest.merge([written.operators, unfolded.operators]) == unfolded.operators


def test_other_files_have_no_manifest(tmp_path):
    torch.save({"weight": torch.ones(1)}, tmp_path / "model.ptl")
    with pytest.raises(MobilepackError, match="no lite bytecode"):
        manifest.read(tmp_path / "model.ptl", "2.1.0")
    with pytest.raises(MobilepackError, match="YAML list"):
        manifest.merge(["operators: {}"])


def test_versions_name_the_release_that_they_were_built_from():
    assert [release(v) for v in ("2.1", "1.13", "1.13.0.1", "1.12.2")] == [
        (2, 1, 0),
        (1, 13, 1),
        (1, 13, 0),
        (1, 12, 1),
    ]
    for version in ("1.9.0", "latest", "2"):
        with pytest.raises(MobilepackError, match="no lite runtime"):
            FORMAT.pin(version)


def test_newer_operators_are_rewritten_with_equal_results():
    model, example = Newer().eval(), (torch.randn(1, 2, 5, 4), torch.rand(5, 5) > 0.3)
    frozen = torchscript.freeze(torchscript.script(model))
    assert backport(frozen.graph, (2, 14, 0)) == []
    replaced = backport(frozen.graph, (1, 13, 1))
    assert replaced == ["all", "any", "pad_sequence", "rms_norm", "scaled_dot_product_attention", "squeeze"]
    torch.testing.assert_close(frozen(*example), model(*example))


@pytest.mark.parametrize("version", PHONES)
@pytest.mark.parametrize("route", FORMAT.routes)
def test_newer_operators_run_on_the_old_runtime(version, route, tmp_path):
    written = write(newer(), None, route, "lite", version, tmp_path)
    written.assert_matches()
    assert "rms_norm" in written.exported.notes[-1]


@pytest.mark.rig
def test_an_operator_with_no_rewrite_is_refused_with_both_versions(tmp_path):
    model = Function(lambda x, y: x.nonzero_static(size=2) * y)
    with pytest.raises(ConversionFailed, match=rf"(?s)torch {INSTALLED}.* 1\.13\.1.*nonzero_static"):
        write(model, (torch.randn(3), torch.randn(1)), "trace", "lite", "1.13.1", tmp_path)


@pytest.mark.rig
def test_a_pass_that_breaks_the_model_is_dropped_and_named(tmp_path):
    # An image with no batch axis cannot be stored channels-last.
    written = write(nn.Conv2d(3, 4, 3), (torch.randn(3, 6, 6),), "script", "lite", "1.13.1", tmp_path)
    written.assert_matches()
    assert "'channels-last' was dropped" in written.exported.notes[-1]
    assert "batch-norm folding" in written.exported.passes
