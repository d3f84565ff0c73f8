import pytest
import torch
from torch import nn
from torch.nn import functional

from mobilepack.core.errors import ConversionFailed
from mobilepack.formats.litert import manifest
from tests.formats.lite_coreml import Function, dynamic
from tests.formats.written import write

pytest.importorskip("litert_torch")


def masked(x, y, table):
    return table(x) * y[torch.arange(1)[:, None], x % 5][..., None], x + 1


def masked_model():
    torch.manual_seed(0)
    return Function(masked, table=nn.Embedding(20, 6)), (torch.randint(20, (1, 5)), torch.rand(1, 5) > 0.3)


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    return write("litert", *masked_model(), tmp_path_factory.mktemp("tflite"))


def test_the_stock_interpreter_sees_the_users_names_and_types(written):
    from ai_edge_litert.interpreter import Interpreter

    runner = Interpreter(str(written.request.model_path)).get_signature_runner("serving_default")
    types = {name: found["dtype"].__name__ for name, found in runner.get_input_details().items()}
    assert types == {"x": "int64", "y": "bool"}
    assert set(runner.get_output_details()) == {spec.name for spec in written.exported.signature.outputs}
    written.assert_matches()


def test_the_resolver_registers_each_operator_of_the_file_with_its_versions(written):
    source = (written.request.model_path.parent / manifest.RESOLVER_FILE).read_text()
    versions = manifest.parse(written.operators)
    assert source.count("AddBuiltin") == len(versions) > 2
    for name, (low, high) in versions.items():
        assert f"Register_{name}(), {low}, {high});" in source


def test_merging_widens_version_ranges():
    merged = manifest.merge(["ADD 1-1\nMUL 2-2\n", "# note\nADD 4-4\n"])
    assert manifest.parse(merged) == {"ADD": (1, 4), "MUL": (2, 2)}


@pytest.mark.rig
def test_indexing_a_mask_runs_on_tensorflow_lite_2_14(tmp_path):
    old = write("litert", *masked_model(), tmp_path, version="2.14")
    old.assert_matches()
    with old.session() as session:
        assert session.version == "2.14.0"


def text(x, y, table, norm, head):
    h = norm(table(x) + table.weight[None, : x.shape[1]])
    q = h.view(1, -1, 2, 4).transpose(1, 2)
    causal = torch.arange(x.shape[1])[:, None] >= torch.arange(x.shape[1])
    h = functional.scaled_dot_product_attention(q, q, q, causal & y[:, None, None]).transpose(1, 2).flatten(2)
    return head(functional.gelu(h))[:, -1], h.cumsum(1).amax(-1), h.argmax(-1), h.log_softmax(1)[:, 1:]


def vision(x, y, body, sound):
    first, second = body(x).chunk(2, 1)
    resized = functional.interpolate(torch.cat([second, first], 1), (5, 7), mode="bilinear")
    return resized.mean((2, 3)), functional.avg_pool2d(resized, 2).sigmoid(), functional.leaky_relu(sound(y))


def test_a_dynamic_length_through_attention(tmp_path):
    torch.manual_seed(0)
    model = Function(text, table=nn.Embedding(20, 8), norm=nn.LayerNorm(8), head=nn.Linear(8, 3))
    args = (torch.randint(20, (1, 6)), torch.ones(1, 6, dtype=torch.bool))
    subject = dynamic(model, args, "x:1xn=3..16:int64", "y:1xn=3..16:bool")
    assert len({case.inputs["x"].shape for case in subject.cases}) > 1
    write("litert", subject, None, tmp_path).assert_matches()


def test_a_dynamic_batch_and_width_through_convolutions(tmp_path):
    torch.manual_seed(0)
    body = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, 2, 1), nn.Hardswish(), nn.Conv2d(4, 8, 3, padding=1, groups=4), nn.ReLU6()),
        *(nn.MaxPool2d(3, 2, 1), nn.BatchNorm2d(8), nn.Upsample(scale_factor=2)),
    )
    model = Function(vision, body=body, sound=nn.Conv1d(2, 3, 3, padding=2, dilation=2))
    args = (torch.randn(2, 3, 12, 12), torch.randn(1, 2, 9))
    subject = dynamic(model, args, "x:n=2..4x3x12x12:float32", "y:1x2xt=5..20:float32")
    write("litert", subject, None, tmp_path).assert_matches()


def test_an_operator_with_no_dynamic_form_is_named(tmp_path):
    model = Function(lambda x, y: x.acos() + y)
    subject = dynamic(model, (torch.rand(4), torch.rand(1)), "x:n=2..8:float32")
    with pytest.raises(ConversionFailed, match=r"acos on a dynamic axis.*fixed sizes"):
        write("litert", subject, None, tmp_path)
