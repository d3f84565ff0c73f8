"""One file, written for a platform of the test's choosing."""

from dataclasses import replace
from pathlib import Path

from mobilepack import formats
from mobilepack.core.model import Subject
from mobilepack.source.subject import from_module
from tests.formats.lite_coreml import Written, request_for, with_statistics


def write(format: str, model, args, folder: Path, platform="android", version=None, **more) -> Written:
    """`model` is a module with its `args`, or a subject."""
    subject = model if isinstance(model, Subject) else from_module(with_statistics(model), args)
    version = version or formats.get(format).versions[platform]
    request = replace(request_for(subject, "export", format, version, folder, **more), platform=platform)
    return Written(format, request, formats.exporter(format).export(request))
