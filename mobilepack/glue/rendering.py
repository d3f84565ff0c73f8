"""The templates, and the escaping that keeps a user's text as text in them."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

# The array that holds each type in Kotlin, and the Tensor method that gives it.
_KOTLIN = {
    "bool": ("BooleanArray", "booleans"),
    "uint8": ("ByteArray", "cast(DType.UINT8).bytes"),
    "int8": ("ByteArray", "cast(DType.INT8).bytes"),
    "int16": ("ShortArray", "shorts"),
    "int32": ("IntArray", "ints"),
    "int64": ("LongArray", "longs"),
    "float16": ("FloatArray", "floats"),
    "float32": ("FloatArray", "floats"),
    "float64": ("DoubleArray", "doubles"),
}
_SWIFT = {
    "bool": "Bool",
    "uint8": "UInt8",
    "int8": "Int8",
    "int16": "Int16",
    "int32": "Int32",
    "int64": "Int64",
    "float16": "Float",
    "float32": "Float",
    "float64": "Double",
}


def _is_plain(character: str) -> bool:
    return " " <= character <= "~" and character not in '"\\$'


def kotlin_string(text: str) -> str:
    def escaped(character: str) -> str:
        return "\\u" + character.encode("utf-16-be").hex(" ", 2).replace(" ", "\\u")

    return '"' + "".join(c if _is_plain(c) else escaped(c) for c in text) + '"'


def swift_string(text: str) -> str:
    return '"' + "".join(c if _is_plain(c) else f"\\u{{{ord(c):x}}}" for c in text) + '"'


def _comment(value: object) -> str:
    """Both languages nest block comments, so not even an opening may get through."""
    return "".join(c if c.isascii() and c.isprintable() and c != "*" else "_" for c in str(value))


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("mobilepack.glue"),
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(kotlin=kotlin_string, swift=swift_string, comment=_comment)
    environment.globals.update(KOTLIN=_KOTLIN, SWIFT=_SWIFT)
    return environment


def render(template: str, **values: Any) -> str:
    return _environment().get_template(f"{template}.jinja").render(values)
