"""The zip that PyTorch writes for every kind of file: checkpoints, TorchScript, lite models, exported programs."""

from typing import Any

from mobilepack.binary import archive, pickles
from mobilepack.binary.blob import Blob
from mobilepack.formats.facts import Layer

TORCHSCRIPT = "TorchScript model, with no lite bytecode"


class TorchArchive:
    def __init__(self, blob: Blob) -> None:
        # All lies in one folder, named as the file was when it was saved.
        self.entries = {entry.name.partition("/")[2] or entry.name: entry for entry in archive.entries(blob)}

    def read(self, name: str) -> bytes:
        blob = self.entries[name].open()
        return blob.read(0, blob.size)

    def outline(self, name: str) -> Any:
        return pickles.outline(self.entries[name].open().stream()) if name in self.entries else None

    @property
    def version(self) -> int:
        """For TorchScript, the version of its operators."""
        return int(self.read(".data/version" if ".data/version" in self.entries else "version"))

    def script_layers(self) -> tuple[Layer, ...]:
        """Freezing turns named weights into numbered constants."""
        constants = {f"constant {n}": value for n, value in enumerate(self.outline("constants.pkl") or ())}
        return layers_of(self.outline("data.pkl")) + layers_of(constants)


def layers_of(outline: Any) -> tuple[Layer, ...]:
    return tuple(
        Layer(name=name or "tensor", dtype=storage.dtype, bytes=storage.bytes)
        for name, storage in pickles.storages(outline)
    )
