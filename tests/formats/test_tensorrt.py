import onnx
import pytest
import torch
from torch import nn
from torch.nn import functional

from mobilepack import MobilepackError
from mobilepack.core.errors import ConversionFailed
from mobilepack.formats.tensorrt import POSTPROCESS_FILE
from mobilepack.formats.tensorrt.releases import release
from mobilepack.formats.tensorrt.support import has
from tests.formats.lite_coreml import Function, dynamic
from tests.formats.written import write


def for_release(version, model, args, folder):
    written = write("tensorrt", model, args, folder, "jetson", version)
    written.assert_matches()
    engine = onnx.load(written.request.model_path)
    onnx.checker.check_model(engine, full_check=True)
    assert all(has(release(version), node.op_type) for node in engine.graph.node)
    return written, engine


def modern(x, y, conv, norm, head):
    h = functional.gelu(functional.hardswish(conv(functional.pad(x, (1, 0, 0, 1))))).clamp(-1, 2)
    h = functional.interpolate(functional.interpolate(h, scale_factor=2), (5, 7), mode="bilinear")
    first, second = h.softmax(1).chunk(2, 1)
    return head(norm(h.mean((-1, -2)))) + y, torch.cat([second, first], -3)[..., -1]


@pytest.mark.parametrize(
    ("version", "opset", "ir"),
    [("6.0", 10, 5), ("7.1.3", 11, 6), ("8.2", 13, 7), ("8.5", 17, 8), ("11.5", 18, 8)],
)
def test_todays_operators_reach_each_release_at_its_opset(version, opset, ir, tmp_path):
    torch.manual_seed(0)
    model = Function(modern, conv=nn.Conv2d(3, 4, 3), norm=nn.LayerNorm(4), head=nn.Linear(4, 3, bias=False))
    written, engine = for_release(version, model, (torch.randn(1, 3, 6, 6), torch.randn(1, 3)), tmp_path)
    assert (engine.opset_import[0].version, engine.ir_version) == (opset, ir)
    assert not (tmp_path / POSTPROCESS_FILE).exists()
    assert __file__.encode() not in written.request.model_path.read_bytes()


def unbatched(x, y, conv, head):
    rows = conv(((x - y[:, None, None]) / 2)[None])[0].flatten(1).t()
    return head(torch.cat([rows, rows[1:3]])).softmax(0), rows.sum(0)


def test_every_tensor_for_6_0_starts_with_the_batch_and_weights_are_inputs(tmp_path):
    torch.manual_seed(0)
    model = Function(unbatched, conv=nn.Conv2d(3, 4, 3), head=nn.Linear(4, 2))
    _, engine = for_release("6.0", model, (torch.randn(3, 5, 5), torch.randn(3)), tmp_path)
    assert not (tmp_path / POSTPROCESS_FILE).exists()
    graph = onnx.shape_inference.infer_shapes(engine).graph
    weights = {weight.name for weight in graph.initializer}
    assert weights <= {value.name for value in graph.input}
    tensors = [v for v in (*graph.input, *graph.value_info, *graph.output) if v.name not in weights]
    assert {value.type.tensor_type.shape.dim[0].dim_value for value in tensors} == {1}


def detector(x, y, conv):
    scores = conv(x).flatten().sigmoid()
    kept = (scores > 0.5).nonzero()[:, 0]  # the line that the note names
    return scores[kept] * y, kept, scores


@pytest.mark.parametrize(("version", "split"), [("6.0", True), ("8.2", True), ("10.3", False)])
def test_post_processing_is_split_off_only_where_the_release_lacks_it(version, split, tmp_path):
    torch.manual_seed(0)
    model = Function(detector, conv=nn.Conv2d(3, 4, 3))
    written, engine = for_release(version, model, (torch.randn(1, 3, 6, 6), torch.ones(1)), tmp_path)
    assert (tmp_path / POSTPROCESS_FILE).exists() == split
    assert "Conv" in {node.op_type for node in engine.graph.node}
    if split:
        assert f"test_tensorrt.py:{detector.__code__.co_firstlineno + 2}" in written.exported.notes[-1]
        rest = onnx.load(tmp_path / POSTPROCESS_FILE)
        assert rest.opset_import[0].version <= 15
        assert len(engine.graph.output) == 1


def test_a_missing_operator_before_a_layer_is_named_with_its_line(tmp_path):
    model = Function(lambda x, y, conv: conv(x.cumsum(1)) + y, conv=nn.Conv2d(3, 4, 3))
    with pytest.raises(ConversionFailed, match=r"CumSum needs TensorRT 8\.0 \(test_tensorrt\.py:\d+\)"):
        write("tensorrt", model, (torch.randn(1, 3, 4, 4), torch.ones(1)), tmp_path, "jetson", "7.1")


def test_types_that_8_2_cannot_bind_are_narrowed_and_recorded(tmp_path):
    model = Function(lambda x, y, table: (table(x).argmax(-1), y.t().float() / 2), table=nn.Embedding(9, 4))
    args = (torch.randint(9, (1, 5)), torch.randint(255, (2, 3), dtype=torch.uint8))
    written, engine = for_release("8.2", dynamic(model, args, "x:1xn=2..8:int64"), None, tmp_path)
    signature = written.exported.signature
    assert [spec.stored_dtype for spec in (*signature.inputs, *signature.outputs)] == [
        "int32",
        "float32",
        "int32",
        None,
    ]
    assert not (tmp_path / POSTPROCESS_FILE).exists()
    assert engine.graph.input[0].type.tensor_type.shape.dim[1].dim_param


def test_a_release_before_6_0_is_refused():
    with pytest.raises(MobilepackError, match=r"from 6\.0 on"):
        release("5.1")
