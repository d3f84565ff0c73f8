import sys

import pytest
import torch
import yaml
from torch import nn

from mobilepack import MobilepackError
from mobilepack.formats.executorch import FORMAT, manifest
from mobilepack.formats.programs import tidied
from tests.formats.lite_coreml import Function, with_statistics
from tests.formats.written import write

pytest.importorskip("executorch")


def awkward(x, y, conv, norm):
    """Writes to its input, and answers channels-last."""
    features = norm(conv(x.mul_(2)))
    return features.contiguous(memory_format=torch.channels_last), features.permute(0, 2, 3, 1).reshape(
        -1
    ).cumsum(0) + y


def awkward_model():
    torch.manual_seed(0)
    conv = nn.Conv2d(3, 4, 3, bias=False).to(memory_format=torch.channels_last)
    return Function(awkward, conv=conv, norm=nn.BatchNorm2d(4)), (torch.randn(1, 3, 5, 6), torch.randn(1))


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return write("executorch", *awkward_model(), tmp_path_factory.mktemp("pte"))


def test_raw_outputs_are_row_major_whatever_layout_the_model_used(written):
    written.assert_matches()


def test_the_note_gives_the_delegated_share_and_what_is_left(written):
    [note] = written.exported.notes
    assert 80 < float(note.split("%")[0].split()[-1]) < 100
    assert "cumsum x1" in note
    assert "convolution" not in note


def test_the_vendors_generator_selects_from_the_manifest_what_it_finds_in_the_file(written, tmp_path):
    from executorch.codegen.tools.gen_oplist import gen_oplist

    (tmp_path / "ops.yaml").write_text(written.operators)
    gen_oplist(tmp_path / "ours.yaml", ops_schema_yaml_path=str(tmp_path / "ops.yaml"))
    gen_oplist(tmp_path / "theirs.yaml", model_file_path=str(written.request.model_path))
    ours, theirs = (
        set(yaml.safe_load((tmp_path / f"{n}.yaml").read_text())["operators"]) for n in ("ours", "theirs")
    )
    assert ours == theirs
    assert "aten::cumsum.out" in ours
    assert "# backend: XnnpackBackend" in written.operators


def test_manifests_merge_and_an_empty_one_is_still_a_list(written):
    empty = manifest.merge(["# backend: CoreMLBackend\n"])
    assert yaml.safe_load(empty) == []
    merged = manifest.merge([empty, written.operators, written.operators])
    assert yaml.safe_load(merged) == yaml.safe_load(written.operators)
    assert "# backend: CoreMLBackend" in merged


def test_skipping_idle_retraces_changes_no_byte(written, tmp_path, monkeypatch):
    from contextlib import nullcontext

    monkeypatch.setattr("mobilepack.formats.executorch.export.idle_retraces_skipped", nullcontext)
    plain = write("executorch", *awkward_model(), tmp_path)
    assert plain.request.model_path.read_bytes() == written.request.model_path.read_bytes()


@pytest.mark.skipif(sys.platform != "linux", reason="a Mac runs Core ML itself")
def test_ios_is_one_core_ml_call_and_is_called_evaluated(tmp_path):
    pytest.importorskip("executorch.backends.apple.coreml.executorchcoreml")
    model = Function(lambda x, y, conv: conv(x.float()) * y, conv=nn.Conv2d(3, 2, 1))
    args = (torch.randint(255, (1, 3, 4, 4), dtype=torch.uint8), torch.tensor([3]))
    ios = write("executorch", model, args, tmp_path, "ios")
    assert ios.operators.splitlines()[1:] == ["# backend: CoreMLBackend", "[]"]
    ios.assert_matches()
    with ios.session() as session:
        assert session.version.endswith("evaluated")


def test_tidying_folds_batch_norm_and_leaves_the_shared_program_alone():
    model = with_statistics(
        nn.Sequential(nn.Conv1d(2, 3, 1, bias=False), nn.BatchNorm1d(3), nn.Dropout(), nn.ReLU())
    )
    x = torch.randn(2, 2, 5)
    program = torch.export.export(model, (x,))
    before = str(program)
    folded = tidied(program)
    assert [n.name for n in folded.graph.nodes if n.op == "call_function"] == ["conv1d", "relu"]
    torch.testing.assert_close(folded.module()(x), model(x))
    assert str(program) == before


def test_an_unknown_release_is_refused_and_an_old_one_brings_its_torch():
    assert "torch==2.13.*" in FORMAT.pin("1.4.1").requirements
    with pytest.raises(MobilepackError, match="three numbers"):
        FORMAT.pin("0.4")
