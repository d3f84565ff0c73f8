"""What is inside the PyTorch files that no phone runtime loads. source.identify tells them apart."""

import json
import math
import re
from collections import Counter
from typing import Any

from mobilepack.binary import archive, pickles
from mobilepack.binary.blob import Blob
from mobilepack.formats.facts import Layer, ModelFacts, describe_tensor
from mobilepack.formats.torch_archive import TORCHSCRIPT, TorchArchive, layers_of
from mobilepack.source.identify import Identity

_EXPORT_DTYPES = dict(
    enumerate(("uint8", "int8", "int16", "int32", "int64", "float16", "float32", "float64"), 1)
) | {
    12: "bool",
    13: "bfloat16",
}
_SAFETENSORS_KINDS = {"F": "float", "BF": "bfloat", "I": "int", "U": "uint"}
THIS_FILE = "<file>"
"""Stands for the file's path in a note."""
_WEIGHTS_ONLY = f"It holds no model code. Build with: mobilepack build file.py:Model --weights {THIS_FILE}"
_BUILD = (
    f"No phone runtime loads it as it is. Convert it with: mobilepack build {THIS_FILE} --platform android"
)


def read(blob: Blob, identity: Identity) -> ModelFacts | None:
    match identity.kind:
        case "torchscript":
            return _torchscript(TorchArchive(blob))
        case "pt2":
            return _exported(TorchArchive(blob))
        case "safetensors":
            return _safetensors(blob)
        case "checkpoint" | "pickled module":
            return _pickled(blob, identity)
    return None


def _torchscript(file: TorchArchive) -> ModelFacts:
    operators: Counter[str] = Counter()
    for name in file.entries:
        if name.startswith("code/") and name.endswith(".py"):
            calls = re.findall(
                r"(?<![\w.])(?:torch|ops\.(\w+))\.(\w+)\(", file.read(name).decode(errors="replace")
            )
            operators.update(f"{space or 'aten'}::{operator}" for space, operator in calls)
    return ModelFacts(
        format=None,
        kind=TORCHSCRIPT,
        writer="PyTorch (torch.jit.save)",
        versions={"operators": str(file.version)},
        operators=dict(sorted(operators.items())),
        layers=file.script_layers(),
        notes=(_BUILD,),
    )


def _exported(file: TorchArchive) -> ModelFacts:
    name = next(
        name for name in file.entries if re.fullmatch(r"(models/.*|serialized_exported_program)\.json", name)
    )
    program = json.loads(file.read(name))
    graph, signature = program["graph_module"]["graph"], program["graph_module"]["signature"]

    def tensor(name: str) -> tuple[str | None, list[Any]]:
        value = graph["tensor_values"][name]
        return _EXPORT_DTYPES.get(value["dtype"]), [size.get("as_int", "?") for size in value["sizes"]]

    def interface(specs: str, role: str) -> tuple[str, ...]:
        names = (
            spec[role]["arg"].get("as_tensor", {}).get("name") for spec in signature[specs] if role in spec
        )
        return tuple(describe_tensor(name, tensor(name)[0] or "?", tensor(name)[1]) for name in names if name)

    layers = []
    for spec in signature["input_specs"]:
        for role in spec.keys() & {"parameter", "buffer", "tensor_constant"}:
            dtype, shape = tensor(spec[role]["arg"]["name"])
            size = math.prod(shape) * pickles.bits(dtype) // 8
            layers.append(Layer(name=spec[role][f"{role}_name"], dtype=dtype, bytes=size))
    operators = Counter(node["target"].removeprefix("torch.ops.") for node in graph["nodes"])
    return ModelFacts(
        format=None,
        kind="exported program (.pt2)",
        writer=f"PyTorch {program.get('torch_version', '')}".strip(),
        versions={"schema": "{major}.{minor}".format(**program["schema_version"])},
        inputs=interface("input_specs", "user_input"),
        outputs=interface("output_specs", "user_output"),
        operators=dict(sorted(operators.items())),
        layers=tuple(layers),
        notes=(_BUILD,),
    )


def _safetensors(blob: Blob) -> ModelFacts:
    header = json.loads(blob.read(8, blob.unpack("<Q", 0)[0]))
    framework = (header.pop("__metadata__", None) or {}).get("format")
    layers = []
    for name, entry in header.items():
        dtype = re.sub(
            r"^[A-Z]+(?=\d)", lambda kind: _SAFETENSORS_KINDS.get(kind[0], kind[0]), entry["dtype"]
        )
        layers.append(
            Layer(name=name, dtype=dtype.lower(), bytes=entry["data_offsets"][1] - entry["data_offsets"][0])
        )
    writer = {"pt": "PyTorch"}.get(framework or "", framework)
    return ModelFacts(
        format=None, kind="safetensors weights", writer=writer, layers=tuple(layers), notes=(_WEIGHTS_ONLY,)
    )


def _pickled(blob: Blob, identity: Identity) -> ModelFacts:
    writer: str | None = None
    if blob.head(4) in archive.MAGIC:
        root, writer = TorchArchive(blob).outline("data.pkl"), "PyTorch 1.6 or later (torch.save)"
    elif isinstance(
        root := pickles.outline(stream := blob.stream()), int
    ):  # the legacy layout's magic number
        _, _, root, _ = (pickles.outline(stream) for _ in range(4))
        blob.require(stream.tell(), sum(8 + storage.bytes for _, storage in pickles.storages(root)))
        writer = "PyTorch (torch.save, in the legacy layout from before 1.6)"
    layers = layers_of(root)
    top = root.entries if isinstance(root, pickles.StandIn) else root if isinstance(root, dict) else {}
    if lightning := top.get("pytorch-lightning_version"):
        writer = f"Lightning {lightning}, with {writer}"
    names = {layer.name for layer in layers}
    sections = [key for key in top if isinstance(key, str) and key not in names]
    notes = []
    if devices := {storage.device for _, storage in pickles.storages(root)} - {"cpu"}:
        notes.append(f"It was saved from {', '.join(sorted(devices))}; mobilepack loads it on the CPU.")
    if identity.kind == "pickled module":
        kind = f"pickled module ({root.path})" if isinstance(root, pickles.StandIn) else "pickled module"
        kind = (
            kind if layers or any(name.startswith("torch.") for name in identity.classes) else "Python pickle"
        )
        notes.append(
            f"Loading it runs code from: {', '.join(identity.packages or ['torch'])}. Nothing was executed. "
            f"If you trust it and have that code, build with: mobilepack build {THIS_FILE} --trust-pickle"
        )
    else:
        nested = any(name.startswith(f"{key}.") for key in sections[:64] for name in names)
        kind = f"trainer checkpoint (holds {', '.join(sections[:12])})" if nested else "state dict"
        kind = kind if layers else "Python pickle with no tensors"
        notes.append(_WEIGHTS_ONLY)
        if identity.packages:
            notes.append(f"It also holds objects from: {', '.join(identity.packages)}.")
    return ModelFacts(format=None, kind=kind, writer=writer, layers=layers, notes=tuple(notes))
