"""Reading a lite TorchScript file's bytecode, and recognizing PyTorch Mobile."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

from mobilepack.binary import archive
from mobilepack.binary.blob import Blob
from mobilepack.binary.flatbuffer import Table
from mobilepack.binary.library import Library
from mobilepack.formats.facts import Footprint, ModelFacts, Need, Reduction, RuntimeFacts, first_with
from mobilepack.formats.torch_archive import TORCHSCRIPT, TorchArchive

FOOTPRINT = Footprint(
    download_bytes=12_610_586,
    installed_bytes=48_277_832,
    basis="The stock runtime is weighed as in pytorch_android_lite 1.12.2.",
    reduction=Reduction(base=0.55, basis="The reduced one follows PyTorch's published saving of 40 to 50%."),
)

_BYTECODES = (("1.9", 5), ("1.10", 7), ("1.11", 8), ("1.12", 9), ("2.14", 9))
_OPERATOR_VERSIONS = (("1.9", 6), ("1.11", 9), ("1.12", 10), ("2.14", 10))
_NAMESPACES = ("aten", "quantized", "prepacked")


def read_model(blob: Blob) -> ModelFacts | None:
    head = blob.head(8)
    if head[4:] == b"PTMF":
        module = Table.root(blob)
        module.tables(4), module.tables(6)  # its values and storages, which fail if the file is cut short
        return ModelFacts(
            format="lite",
            kind="lite TorchScript model, as a FlatBuffer",
            versions={"bytecode": str(module.number(0, "I"))},
            needs=(first_with("bytecode version", module.number(0, "I"), _BYTECODES),),
        )
    if not head.startswith(archive.MAGIC) or "bytecode.pkl" not in (file := TorchArchive(blob)).entries:
        return None
    version, *methods = file.outline("bytecode.pkl")
    if not isinstance(version, int):  # the first bytecode to be written had no number
        version, methods = 3, [version, *methods]
    calls = [call for _, body, *_ in methods for call in dict(body)["operators"]]
    operators = Counter(f"{name}.{overload}".rstrip(".") for name, overload, *_ in calls)
    arguments = {(f"{name}.{overload}".rstrip("."), sum(count)) for name, overload, *count in calls}
    notes = []
    if version < 4:
        notes.append("Runtimes from 1.12 on no longer load this bytecode. Save it again with a newer torch.")
    if any(name.startswith("prepacked::") for name in operators):
        notes.append("It is optimized for XNNPACK, which desktop torch lacks from 2.13 on. Phones have it.")
    if custom := [name for name in operators if not name.startswith((*_NAMESPACES, "prim"))]:
        notes.append(
            f"The stock runtime lacks {', '.join(custom)}. `mobilepack build` rewrites torchvision's."
        )
    forward = [dict(schema[0]) for name, _, *schema in methods if name.endswith(".forward") and schema]
    return ModelFacts(
        format="lite",
        kind="lite TorchScript model (.ptl)",
        writer="PyTorch",
        versions={"bytecode": str(version), "operators": str(file.version)},
        needs=(
            first_with("bytecode version", version, _BYTECODES),
            first_with("operator version", file.version, _OPERATOR_VERSIONS),
            *_operator_needs(sorted(arguments)),
        ),
        inputs=tuple(
            "{name}: {type}".format(**dict(a)) for schema in forward for a in schema["arguments"][1:]
        ),
        outputs=tuple(dict(value)["type"] for schema in forward for value in schema["returns"]),
        operators=dict(sorted(operators.items())),
        layers=file.script_layers(),
        mapped=True,
        notes=tuple(notes),
    )


@cache
def _newer_operators() -> list[list[str]]:
    lines = Path(__file__).with_name("newer_operators.txt").read_text(encoding="utf-8").splitlines()
    return [line.split() for line in lines if not line.startswith("#")]


def _operator_needs(calls: list[tuple[str, int]]) -> Iterator[Need]:
    """Equal version numbers do not prove that a file loads: operators, and their arguments, were added too."""
    most = dict(calls)
    for name, lacking, *taken in _newer_operators():
        if (used := most.get(f"aten::{name}")) is not None and (not taken or used > int(taken[0])):
            what = f"aten::{name} with {used} arguments" if taken else f"aten::{name}"
            yield Need(what=what, version=None, beyond=lacking)


def read_runtime(library: Library) -> RuntimeFacts | None:
    own = (
        library.exports(b"_ZN5torch3jit16_load_for_mobile")
        or b"org/pytorch/LiteNativePeer" in library.constants
    )
    if not own and b"Lite Interpreter version number does not match" not in library.constants:
        return None
    lite_only = own and not library.exports(b"_ZN5torch3jit4load", b"_ZN5torch3jit16import_ir_module")
    named = {
        name.decode()
        for space in _NAMESPACES
        for name in re.findall(space.encode() + rb"::\w+", library.constants)
    }
    return RuntimeFacts(
        format="lite",
        version=library.sole_constant(rb"[12]\.\d\d?\.\d") if own else None,
        role="runtime" if own else "linked in",
        operators=frozenset(named),
        refuses={
            TORCHSCRIPT: "The lite runtime needs bytecode: convert it with `mobilepack build --format lite`."
        }
        if lite_only
        else {},
    )
