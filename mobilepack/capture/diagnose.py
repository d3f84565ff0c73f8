"""When no route works: which part of the model is at fault."""

from collections.abc import Callable, Sequence
from pathlib import Path

from mobilepack.core.model import Subject


def diagnose(
    subject: Subject,
    converts: Callable[[Subject, str], str | None],
    format: str,
    others: Sequence[str],
    folder: Path,
) -> str:
    takers = [name for name in others if converts(subject, name) is None]
    return f"Formats that take it: {', '.join(takers) or 'none'}."
