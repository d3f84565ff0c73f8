"""What a store delivers for each file: its bytes deflated at zlib's default level."""

from collections.abc import Sequence

from mobilepack.binary import deflate
from mobilepack.sizing.results import File
from mobilepack.sizing.scan import each

SAMPLE_BYTES = 12_000_000
"""Deflating takes about a second for each 25 MB, so past a limit only this much of an app is deflated."""

Known = dict[tuple[int, int], tuple[int, bool]]
"""Each result by checksum and size. Shared with a baseline, it gives an unchanged file an unchanged estimate."""


def fill_in(files: Sequence[File], exact_up_to: float, known: Known) -> None:
    waiting = []
    for file in files:
        if file.ships and file.compressed:
            file.download_bytes = file.packed_bytes
        elif file.ships and file.open:
            waiting.append(file)
    total = sum(file.unpacked_bytes for file in waiting)
    share = 1 if total <= exact_up_to else SAMPLE_BYTES / total

    def weigh(file: File) -> None:
        assert file.open
        key = (file.crc, file.unpacked_bytes)
        if key not in known or (share == 1 and known[key][1]):
            with file.open() as blob:
                known[key] = (
                    (deflate.measure(blob), False) if share == 1 else (deflate.estimate(blob, share), True)
                )
        file.download_bytes, file.estimated = known[key]

    each(weigh, waiting)
