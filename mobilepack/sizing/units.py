"""Sizes and names as people read them. Stores count in powers of ten, so a megabyte is 1,000,000 bytes."""

from pydantic import ByteSize, TypeAdapter, ValidationError

from mobilepack.core.errors import MobilepackError


def readable(count: float, signed: bool = False) -> str:
    sign = "-" if count < 0 else "+" if signed and count else ""
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if (value := abs(count) / scale) >= 0.9995:
            return f"{sign}{value:.{2 if value < 10 else 1}f} {unit}"
    return f"{sign}{abs(count):.0f} B"


def parse_size(text: str | int) -> int:
    try:
        return int(TypeAdapter(ByteSize).validate_python(text))
    except ValidationError:
        raise MobilepackError(
            f"'{text}' is not a size. Write it as 20MB, 1.5GiB or a number of bytes."
        ) from None


def printable(text: str) -> str:
    """A name from a file, with the characters that a terminal would act on, or hide, spelled out."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
