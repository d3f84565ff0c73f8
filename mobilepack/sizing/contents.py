"""Telling what one file is from its content."""

from functools import cache
from pathlib import PurePosixPath

from mobilepack import formats
from mobilepack.binary import deflate, elf, macho
from mobilepack.binary.blob import Blob
from mobilepack.binary.library import Library, Section
from mobilepack.core.errors import MobilepackError
from mobilepack.formats import facts
from mobilepack.formats.facts import ModelFacts
from mobilepack.sizing import pytorch_files
from mobilepack.sizing.results import Native
from mobilepack.source.identify import identify_stream

_PYTORCH_SUFFIXES = (".pt", ".pth", ".pt2", ".ckpt", ".safetensors", ".mlmodel")


def read_library(blob: Blob) -> Library | None:
    reader = {elf.MAGIC: elf.read, macho.MAGIC: macho.read}.get(blob.head(4))
    return reader(blob) if reader else None


def summarize(library: Library) -> Native:
    sections = [section for section in library.sections if section.bytes]
    sections.append(Section("(headers and padding)", max(0, library.size - sum(s.bytes for s in sections))))
    sampled = sum(blob.size for blob in library.debug)
    packed = sum(deflate.estimate(blob, share=0) for blob in library.debug)
    debug_bytes = sum(section.bytes for section in sections if section.debug)
    return Native(
        debug_bytes=debug_bytes,
        debug_download_bytes=debug_bytes * packed // max(sampled, 1),
        container=library.container,
        abi=library.abi,
        bytes=library.size,
        sections=tuple(sorted(sections, key=lambda section: -section.bytes)),
        page_alignment=library.page_alignment,
        android=library.android,
        text_bytes=library.text_bytes,
        runtimes=tuple(facts.read_runtimes(library)),
    )


def read_model(blob: Blob, name: str) -> ModelFacts | None:
    """Raises Damaged, or MobilepackError for what source.identify refuses: `name` is for its message."""
    if model := facts.read_model(blob):
        return model
    identity = identify_stream(blob.stream(), blob.size, name)
    with facts.reading():
        return pytorch_files.read(blob, identity)


def read_model_in_app(blob: Blob, name: str) -> ModelFacts | None:
    """An app has empty files, web pages and pickles by right. They are faults only under a model's name."""
    try:
        model = read_model(blob, "It")
    except MobilepackError:
        if named_as_model(name):
            raise
        return None
    return model if model and (model.format or model.layers) else None


def named_as_model(name: str) -> bool:
    suffix = PurePosixPath(name).suffix.lower()
    return suffix in _PYTORCH_SUFFIXES or suffix in _format_suffixes()


@cache
def _format_suffixes() -> set[str]:
    return {format.suffix for format in formats.every()}
