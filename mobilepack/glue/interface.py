"""A bundle's signature under names that are valid, and distinct, in both Kotlin and Swift."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

from mobilepack.core.record import Record
from mobilepack.core.signature import TensorSpec
from mobilepack.core.tree import identifier
from mobilepack.runtimes.exchange import Dtype

_KEYWORDS = """
    as associatedtype await borrowing break case catch class consuming continue default defer deinit do else enum
    extension fallthrough false fileprivate for fun func guard if import in init inout interface internal is let
    nil nonisolated null object open operator package precedencegroup private protocol public repeat rethrows
    return self static struct subscript super switch this throw throws true try typealias typeof val var when
    where while
"""
_LABEL_SEPARATOR = "\x1f"
_LITERAL_CHARACTERS = 8000  # a JVM constant holds 65,535 bytes, and a character takes up to six


@dataclass(frozen=True)
class Field:
    spec: TensorSpec
    name: str
    position: int
    counter: int | None
    """The position of the output that counts this one's valid entries."""

    @property
    def dtype(self) -> str:
        """The model's own type, or the file's where an app has no array for it, as for uint16."""
        return self.spec.dtype if self.spec.dtype in get_args(Dtype) else self.spec.file_dtype

    @property
    def shaped(self) -> bool:
        """Whether an input's shape must be given, since the number of its values does not settle it."""
        return sum(isinstance(axis, str) for axis in self.spec.shape) > 1


class Interface:
    def __init__(self, record: Record, labels: list[str] | None) -> None:
        signature = record.signature
        words = _words(identifier(record.name, set(), "net"))
        if words[-1] == "model":
            words.pop()
        words = words or ["net"]
        # The ending keeps the type clear of the languages' own, and of the support code's.
        self.type_name = "".join(word.capitalize() for word in words) + "Model"
        self.resource = "_".join([*words, "model"])
        self.suffix = Path(record.model_file).suffix
        self.engine = f"{record.format.capitalize()}Engine"
        self.inputs = _fields(signature.inputs)
        counters = {spec.count for spec in signature.outputs}
        self.outputs = [field for field in _fields(signature.outputs) if field.spec.name not in counters]
        self.recipe = record.image if [spec.role for spec in signature.inputs] == ["pixels"] else None
        self.separator = _LABEL_SEPARATOR
        text = _LABEL_SEPARATOR.join(labels or ())
        self.label_chunks = [
            text[at : at + _LITERAL_CHARACTERS] for at in range(0, len(text), _LITERAL_CHARACTERS)
        ]
        first = self.outputs[0].spec
        scores = first.shape[-1] if first.dtype.startswith("float") and first.shape[:-1] == (1,) else None
        # Without labels, a row of numbers may as well be an embedding.
        self.classifies = bool(labels) and scores == len(labels or ())


def _words(name: str) -> list[str]:
    return [word.lower() for word in re.findall(r"[A-Z]+(?![a-z])\d*|[A-Z]?[a-z\d]+", name)]


def _fields(specs: Sequence[TensorSpec]) -> list[Field]:
    taken = set(_KEYWORDS.split())
    positions = {spec.name: position for position, spec in enumerate(specs)}
    fields = []
    for position, spec in enumerate(specs):
        first, *rest = _words(spec.name if spec.name[:1].isalpha() else f"value_{spec.name}")
        name = identifier(first + "".join(word.capitalize() for word in rest), taken, "value")
        fields.append(Field(spec, name, position, positions[spec.count] if spec.count else None))
    return fields
