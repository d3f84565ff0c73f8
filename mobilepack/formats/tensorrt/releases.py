"""The ONNX opset and IR that each TensorRT release reads."""

import re
from dataclasses import dataclass

from mobilepack.core.errors import MobilepackError

Version = tuple[int, int]

# From the operator tables of onnx-tensorrt. A release between two rows gets the earlier row. Opset 18 is the
# newest that is ever written: it is what torch exports, and every later release reads it.
_OPSETS: dict[Version, int] = {(6, 0): 10, (7, 0): 11, (8, 0): 13, (8, 4): 17, (9, 0): 18}
IR_OF_OPSET = {10: 5, 11: 6, 13: 7, 17: 8, 18: 8}


@dataclass(frozen=True)
class Release:
    version: Version
    opset: int

    @property
    def implicit_batch(self) -> bool:
        """6.0's parser hides the first axis from the network, and takes only fixed shapes."""
        return self.version < (7, 0)

    def __str__(self) -> str:
        return "TensorRT {}.{}".format(*self.version)


def release(text: str) -> Release:
    match = re.fullmatch(r"(\d{1,2})(?:\.(\d{1,2}))?(\.\d+)*", text)
    version = (int(match[1]), int(match[2] or 0)) if match else (0, 0)
    if version < min(_OPSETS):
        raise MobilepackError(
            f"'{text}' is not a TensorRT release from 6.0 on. Give --runtime-version the first two numbers "
            "that `dpkg-query -W tensorrt` prints on the board, such as 8.2."
        )
    return Release(version, _OPSETS[max(known for known in _OPSETS if known <= version)])
