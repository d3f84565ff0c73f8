"""Protocol Buffers messages by field number. Unlike the generated classes, this skips over the weights."""

from collections.abc import Iterator

from mobilepack.binary.blob import Blob, Damaged, Memory

_SMALL = 1 << 14
_LONGEST_HEADER = 20  # two varints
_FIXED_BYTES = {1: 8, 5: 4}


def fields(blob: Blob) -> Iterator[tuple[int, int | Blob]]:
    """Each field's number and value, in the file's order."""
    if blob.size <= _SMALL:
        blob = Memory(blob.read(0, blob.size))
    position = 0
    while position < blob.size:
        header = blob.read(position, min(_LONGEST_HEADER, blob.size - position))
        tag, used = _varint(header, 0)
        number, wire = divmod(tag, 8)
        if wire in _FIXED_BYTES:
            value = _FIXED_BYTES[wire]
        elif wire in (0, 2) and number:
            value, used = _varint(header, used)
        else:
            raise Damaged("it holds bytes that are no part of its format")
        position += used
        if wire == 0:
            yield number, value
        else:
            yield number, blob.window(position, value)
            position += value


def _varint(data: bytes, start: int) -> tuple[int, int]:
    value = 0
    for shift, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * shift
        if byte < 0x80:
            return value, start + shift + 1
    raise Damaged("it is cut short")


class Message:
    """A field that is absent reads as empty, as it does in the generated classes."""

    def __init__(self, blob: Blob) -> None:
        self.fields: dict[int, list[int | Blob]] = {}
        for number, value in fields(blob):
            self.fields.setdefault(number, []).append(value)

    def number(self, field: int) -> int:
        return [0, *self.numbers(field)][-1]

    def numbers(self, field: int) -> list[int]:
        found = []
        for value in self.fields.get(field, ()):
            if isinstance(value, int):
                found.append(value)
                continue
            packed, position = value.read(0, value.size), 0
            while position < len(packed):
                number, position = _varint(packed, position)
                found.append(number)
        return found

    def blobs(self, field: int) -> list[Blob]:
        return [value for value in self.fields.get(field, ()) if not isinstance(value, int)]

    def size(self, *fields: int) -> int:
        return sum(blob.size for field in fields for blob in self.blobs(field))

    def texts(self, field: int) -> list[str]:
        return [blob.head(_SMALL).decode(errors="replace") for blob in self.blobs(field)]

    def text(self, field: int) -> str:
        return ["", *self.texts(field)][-1]

    def messages(self, field: int) -> Iterator["Message"]:
        return map(Message, self.blobs(field))

    def message(self, *path: int) -> "Message":
        found = self
        for field in path:
            found = Message([Memory(b""), *found.blobs(field)][-1])
        return found

    def text_map(self, field: int) -> dict[str, str]:
        return {entry.text(1): entry.text(2) for entry in self.messages(field)}

    def message_map(self, field: int) -> dict[str, "Message"]:
        return {entry.text(1): entry.message(2) for entry in self.messages(field)}
