"""The vendors' int8 recipes, as their documentation gives them, for `optimize.py` to compare with.

python benchmarks/optimize_peers.py PHOTOS WORK MODEL [RECIPE...]  builds the files that WORK/MODEL lacks.
"""

from __future__ import annotations

import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path

import numpy as np
import timm
import torch
from optimize_photos import crop, normalized

os.environ.update(ORT_DISABLE_TELEMETRY="1", NNCF_CI="1")  # Both tools would otherwise report their use.


def onnx_float(model: torch.nn.Module, inputs: list[np.ndarray], out: Path) -> None:
    example = (torch.from_numpy(inputs[0]),)
    torch.onnx.export(model, example, out, input_names=["x"], external_data=False, verbose=False)


def _ort(inputs: list[np.ndarray], out: Path, per_channel: bool, reduce_range: bool = False) -> None:
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{"x": x} for x in inputs])

        def get_next(self) -> dict[str, np.ndarray] | None:
            return next(self.feeds, None)

    options = {"per_channel": True, "activation_type": quantization.QuantType.QUInt8} if per_channel else {}
    quantization.quantize_static(
        out.with_name("float.onnx"), out, Reader(), reduce_range=reduce_range, **options
    )


def nncf_mixed(model: torch.nn.Module, inputs: list[np.ndarray], out: Path) -> None:
    import nncf
    import onnx

    data = nncf.Dataset([{"x": x} for x in inputs])
    graph = onnx.load(out.with_name("float.onnx"))
    onnx.save(nncf.quantize(graph, data, preset=nncf.QuantizationPreset.MIXED, subset_size=len(inputs)), out)


def executorch_xnnpack(model: torch.nn.Module, inputs: list[np.ndarray], out: Path) -> None:
    from executorch.backends.xnnpack.partition.xnnpack_partitioner import XnnpackPartitioner
    from executorch.backends.xnnpack.quantizer import xnnpack_quantizer as xnnpack
    from executorch.exir import to_edge_transform_and_lower
    from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

    example = (torch.from_numpy(inputs[0]),)
    quantizer = xnnpack.XNNPACKQuantizer().set_global(
        xnnpack.get_symmetric_quantization_config(is_per_channel=True)
    )
    prepared = prepare_pt2e(torch.export.export(model, example).module(), quantizer)
    with torch.no_grad():
        for x in inputs:
            prepared(torch.from_numpy(x))
    program = torch.export.export(convert_pt2e(prepared), example)
    out.write_bytes(
        to_edge_transform_and_lower(program, partitioner=[XnnpackPartitioner()]).to_executorch().buffer
    )


def litert_float(model: torch.nn.Module, inputs: list[np.ndarray], out: Path) -> None:
    import litert_torch

    channels_last = litert_torch.to_channel_last_io(model, args=[0]).eval()
    litert_torch.convert(
        channels_last, (torch.from_numpy(inputs[0]).permute(0, 2, 3, 1).contiguous(),)
    ).export(str(out))


def litert_int8(inputs: list[np.ndarray], out: Path, static: bool) -> None:
    from ai_edge_quantizer import quantizer, recipe

    tool = quantizer.Quantizer(str(out.with_name("float.tflite")))
    tool.load_quantization_recipe(recipe.static_wi8_ai8() if static else recipe.dynamic_wi8_afp32())
    feeds = [{"args_0": np.ascontiguousarray(x.transpose(0, 2, 3, 1))} for x in inputs[::2]]
    ranges = tool.calibrate({"serving_default": feeds}) if static else None
    out.write_bytes(tool.quantize(ranges).quantized_model)


# In order: a recipe may read the float file of its format. The 7-bit recipe is ONNX Runtime's advice for
# x86 cores without VNNI, whose 8-bit products saturate.
RECIPES: dict[str, Callable[[torch.nn.Module, list[np.ndarray], Path], None]] = {
    "float.onnx": onnx_float,
    "ort-defaults.onnx": lambda _, inputs, out: _ort(inputs, out, per_channel=False),
    "ort-per-channel.onnx": lambda _, inputs, out: _ort(inputs, out, per_channel=True),
    "ort-7-bit.onnx": lambda _, inputs, out: _ort(inputs, out, per_channel=True, reduce_range=True),
    "nncf.onnx": nncf_mixed,
    "executorch.pte": executorch_xnnpack,
    "float.tflite": litert_float,
    "litert-static.tflite": lambda _, inputs, out: litert_int8(inputs, out, static=True),
    "litert-dynamic.tflite": lambda _, inputs, out: litert_int8(inputs, out, static=False),
}


def main(photos: str, work: str, name: str, *recipes: str) -> None:
    model = timm.create_model(name, pretrained=True).eval()
    inputs = [normalized(crop(path)) for path in sorted(Path(photos, "calibration").glob("*.jpg"))[::2]]
    folder = Path(work, name)
    folder.mkdir(parents=True, exist_ok=True)
    for recipe in recipes or RECIPES:
        if not (folder / recipe).exists():
            try:
                RECIPES[recipe](model, inputs, folder / recipe)
            except (
                Exception
            ):  # One peer's failure must not cost the others; the benchmark lists what is missing.
                traceback.print_exc()


if __name__ == "__main__":
    main(*sys.argv[1:])
