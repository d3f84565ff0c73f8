import sys
from importlib.util import find_spec

import pytest
import torch
from elftools.elf.elffile import ELFFile
from torch import nn

from tests.formats.lite_coreml import Function, dynamic
from tests.formats.written import write

pytestmark = pytest.mark.skipif(not find_spec("tvm"), reason="needs mobilepack[tvm]")


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    torch.manual_seed(0)
    model = Function(
        lambda x, y, head, table: head(x[1:] + table.weight[: len(x) - 1]).amax(0) * y,
        head=nn.Linear(64, 2048),
        table=nn.Embedding(9, 64),
    )
    subject = dynamic(model, (torch.randn(4, 64), torch.randn(1)), "x:n=3..8x64:float32")
    return write("tvm", subject, None, tmp_path_factory.mktemp("tvm"))


def test_slices_of_a_dynamic_axis_match_and_the_compiler_stays_out_of_this_process(written):
    written.assert_matches()
    assert "tvm" not in sys.modules


def test_the_libraries_share_one_file_of_weights(written):
    sizes = {file.name: file.stat().st_size for file in written.request.model_path.iterdir()}
    assert sizes.pop("weights.bin") > 4 * 64 * 2048 > 4 * max(sizes.values())
    assert {"android-aarch64.so", "linux-aarch64.so"} <= set(sizes)


def test_the_android_library_names_bionic_and_suits_16_kb_pages(written):
    with (written.request.model_path / "android-aarch64.so").open("rb") as stream:
        elf = ELFFile(stream)
        assert elf["e_machine"] == "EM_AARCH64"
        assert {segment["p_align"] for segment in elf.iter_segments("PT_LOAD")} == {16384}
        needed = [tag.needed for tag in elf.get_section_by_name(".dynamic").iter_tags("DT_NEEDED")]
    assert needed == ["libm.so", "libc.so"]


def test_the_manifest_lists_the_runtime_functions_that_it_calls(written):
    assert "vm.builtin.alloc_storage" in written.operators.split()
