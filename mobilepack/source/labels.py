"""Class names: reading the user's list, and finding the output that they name."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

from mobilepack.core.errors import MobilepackError
from mobilepack.core.signature import Signature, TensorSpec
from mobilepack.source.text import read_text


def read_labels(path: Path) -> list[str]:
    """One name on each line; or JSON, as a list or as an object from index to name."""
    text = read_text(path)
    if not text.strip():
        raise MobilepackError(f"{path} is empty. Write one class name on each line.")
    if path.suffix.lower() != ".json":
        labels = [line.strip() for line in text.strip().split("\n")]
        if "" in labels:
            raise MobilepackError(
                f"Line {labels.index('') + 1} of {path} is empty, which would shift the labels after it. "
                "Remove it, or name that class."
            )
        return labels
    try:
        names = json.loads(text)
        names = [names[str(index)] for index in range(len(names))] if isinstance(names, dict) else names
        return [one_line(name[-1] if isinstance(name, list) else name) for name in names]
    except (ValueError, LookupError, TypeError) as error:
        raise MobilepackError(
            f'{path} is not a list of labels ({error}). Write ["cat", "dog"] or {{"0": "cat", "1": "dog"}}.'
        ) from None


def one_line(label: str) -> str:
    return re.sub(r"\s+", " ", label).strip()


def class_count(spec: TensorSpec) -> int | None:
    """How many classes an output scores, if it is shaped as scores are: last, or before height and width."""
    if not spec.dtype.startswith("float") or not spec.shape:
        return None
    size = spec.shape[1] if len(spec.shape) == 4 else spec.shape[-1]
    return size if isinstance(size, int) else None


def check_labels(labels: list[str], signature: Signature, highest_class: int | None) -> None:
    """`highest_class` is the largest class number in the cases, for a model that answers with numbers."""
    counts = {count: spec.name for spec in signature.outputs[::-1] if (count := class_count(spec))}
    # A detector's raw rows, either way round: a box, perhaps an objectness, then the classes.
    sides = [size for spec in signature.outputs if len(spec.shape) == 3 for size in spec.shape[1:]]
    if len(labels) in counts or any(len(labels) + more in sides for more in (0, 4, 5)):
        return
    if highest_class is not None:
        if highest_class < len(labels):
            return
        counts = {highest_class + 1: "class numbers"}
    if counts:
        count = min(counts, key=lambda count: abs(count - len(labels)))
        raise MobilepackError(
            f"There are {len(labels)} labels, but the output '{counts[count]}' has {count} classes. "
            "Give one label for each class, in order."
        )


def read_truth(path: Path, samples: Sequence[str], labels: Sequence[str] | None) -> list[int]:
    """The right class of each sample, from rows of a sample's name and its class, as a number or a label."""
    by_label = {label: index for index, label in enumerate(labels or ())}
    rows = (re.split(r"\s*[,;\t]\s*", line.strip(), maxsplit=1) for line in read_text(path).split("\n"))
    given = {row[0].strip('"').replace("\\", "/"): row[1].strip('",; \t') for row in rows if len(row) == 2}
    truth = []
    for sample in samples:
        answer = given.get(sample, "")
        if answer not in by_label and not answer.isdecimal():
            raise MobilepackError(
                f"{path} has no known class for the sample '{sample}'. Write a row such as: {sample},7"
            )
        truth.append(by_label[answer] if answer in by_label else int(answer))
    return truth
