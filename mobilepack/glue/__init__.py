"""The code that an app needs to use a bundle. See docs/app.md."""

import shutil
from pathlib import Path

from mobilepack import formats
from mobilepack.bundle.folder import APP_DIR
from mobilepack.core.record import Record
from mobilepack.glue.interface import Interface
from mobilepack.glue.rendering import render
from mobilepack.runtimes.mobile import kotlin_sources, swift_sources


def write(record: Record, bundle: Path, labels: list[str] | None) -> None:
    """Add the typed class, its support code and the build settings to the `app/` folder of `bundle`.

    Writes nothing for a format that has no glue on the bundle's platform.
    """
    describe = getattr(formats.part(record.format, "glue"), record.platform, None)
    if describe is None:
        return
    runtime = describe(record.runtime_version)
    model, folder = Interface(record, labels), bundle / APP_DIR
    if record.platform == "android":
        support = kotlin_sources("runtime", "android", record.format)
        support_folder = folder / "kotlin" / "mobilepack"
        pages = {
            f"kotlin/mobilepack/{model.type_name}.kt": "class.kt",
            "build.gradle.kts": "build.gradle.kts",
            "proguard-rules.pro": "proguard-rules.pro",
            "README.md": "android.md",
        }
        if runtime.unwanted_providers:
            pages["AndroidManifest.xml"] = "AndroidManifest.xml"
    else:
        support = swift_sources("Runtime", "Apple", f"Engines/{record.format}")
        support_folder = folder / "swift"
        pages = {f"swift/{model.type_name}.swift": "class.swift", "README.md": "ios.md"}
        if runtime.pod:
            pages["Podfile"] = "Podfile"
    support_folder.mkdir(parents=True, exist_ok=True)
    for file in support:
        shutil.copyfile(file, support_folder / file.name)
    headers = [file.name for file in support if file.suffix == ".h"]
    for name, template in pages.items():
        text = render(template, model=model, record=record, runtime=runtime, headers=headers)
        (folder / name).write_text(text, encoding="utf-8")
