"""What is wrong with an app: what a store rejects, what will not load, and what should not be there."""

import fnmatch
import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from mobilepack.binary.blob import Memory
from mobilepack.binary.protobuf import Message
from mobilepack.bundle.folder import CASES_DIR
from mobilepack.formats import facts
from mobilepack.formats.facts import ModelFacts, RuntimeFacts
from mobilepack.sizing.package import ANDROID, Package
from mobilepack.sizing.results import File, Problem, Split
from mobilepack.sizing.units import readable

PAGE = 16384
_PLAY_MODULE, _PLAY_ASSET_PACK, _PLAY_APK = 500e6, 1.5e9, 100e6
_WHOLE_APP, _APPLE_TEXT, _MOBILE_DATA = 4e9, 500e6, 200e6
_PAGES_16K = 2  # in bundletool's config.proto


def find(package: Package, shipped: Sequence[File], delivered: Sequence[File], split: Split) -> list[Problem]:
    """`delivered` and `split` are what the device that gets the most gets."""
    config = Message(Memory(package.read("BundleConfig.pb")))
    return [
        *_alignment(package, shipped, config),
        *_damaged(shipped),
        *_too_new(package, shipped),
        *_test_cases(shipped),
        *_store_limits(package, delivered, split),
        *_compressed_models(package, shipped, config),
    ]


def _about(files: Iterable[File], kind: str, message: str, fails: bool = True) -> Iterator[Problem]:
    if names := tuple(file.name for file in files):
        yield Problem(kind=kind, message=message, files=names, fails=fails)


def _alignment(package: Package, files: Sequence[File], config: Message) -> Iterator[Problem]:
    # A desktop's x86-64 library has 4 KB pages by right.
    libraries = [
        (file, library.page_alignment)
        for file in files
        if (library := file.library) and library.page_alignment is not None
        if library.abi == "arm64-v8a"
        or (library.abi == "x86_64" and (library.android or package.kind in ANDROID))
    ]
    yield from _about(
        (file for file, alignment in libraries if alignment < PAGE),
        "elf-alignment",
        "These libraries have ELF segments aligned for 4 KB pages. Google Play requires 16 KB, and phones with "
        "such pages cannot load them. Use a newer release of each, or link with -Wl,-z,max-page-size=16384.",
    )
    yield from _about(
        (
            f
            for f, _ in libraries
            if package.kind == "APK" and f.abi and not f.compressed and (f.offset or 0) % PAGE
        ),
        "zip-alignment",
        "These libraries are stored at zip offsets that are not aligned to 16 KB, which Google Play requires. "
        "Build with Android Gradle Plugin 8.5.1 or later, or run `zipalign -P 16` before signing.",
    )
    native = config.message(2, 2)
    yield from _about(
        (file for file, _ in libraries if native.number(1) and native.number(2) < _PAGES_16K),
        "zip-alignment",
        "The app bundle asks for these libraries to be stored with 4 KB zip alignment, and Google Play requires "
        "16 KB. Build with Android Gradle Plugin 8.5.1 or later.",
    )


def _compressed_models(package: Package, files: Sequence[File], config: Message) -> Iterator[Problem]:
    def compressed(file: File) -> bool:
        if package.kind != "AAB":
            return package.kind == "APK" and (file.compressed or "!" in file.name)
        # bundletool compresses afresh, all but asset packs and what the configuration lists.
        module, _, name = file.name.partition("/")
        globs = (glob.replace("**/", "*") for glob in config.message(3).texts(1))
        return not _is_asset_pack(package, module) and not any(
            fnmatch.fnmatchcase(name, glob) for glob in globs
        )

    yield from _about(
        (file for file in files if file.model and file.model.mapped and compressed(file)),
        "compressed-model",
        "These models are stored compressed, so they cannot be mapped: opening one as a file descriptor fails, "
        "and reading it costs a copy in memory. Add its extension to `androidResources.noCompress` in Gradle; "
        "the download stays the same.",
        fails=False,
    )


def _damaged(files: Sequence[File]) -> Iterator[Problem]:
    for damage in dict.fromkeys(file.damage for file in files if file.damage):
        yield from _about((file for file in files if file.damage == damage), "damaged-file", damage)


def _too_new(package: Package, files: Sequence[File]) -> Iterator[Problem]:
    found = (runtime for file in files if file.library for runtime in file.library.runtimes)
    runtimes = list({(r.format, r.version): r for r in found if r.role != "binding"}.values())
    # One ABI's library may hide the version that the others show.
    dated = {runtime.format for runtime in runtimes if runtime.version}
    runtimes = [runtime for runtime in runtimes if runtime.version or runtime.format not in dated]
    for file in files:
        if not file.model:
            continue
        loaders = facts.needs(file.model)
        faults = [
            _fault(file.model, r) for r in runtimes if r.format in loaders or file.model.kind in r.refuses
        ]
        if faults and all(faults):
            message, fails = min(filter(None, faults), key=lambda fault: fault[1])
            yield from _about([file], "model-too-new", message, fails)
        footprint = facts.footprint(file.model.format or "")
        if footprint and footprint.part_of == "ios" and (oldest := package.oldest_ios):
            unmet = "; ".join(str(need) for need in file.model.needs if need.unmet_by(oldest))
            yield from _about(
                [file] if unmet else [],
                "model-too-new",
                f"The model is too new for iOS {oldest}, on which the app installs: {unmet}. Raise the app's "
                f"deployment target, or build the model with --runtime-version {oldest}.",
                fails=False,  # the app may check the system's version before it loads the model
            )


def _fault(model: ModelFacts, runtime: RuntimeFacts) -> tuple[str, bool] | None:
    """Why this runtime does not load this model, and whether that is certain."""
    name = facts.release_name(runtime.format, runtime.version)
    if model.kind in runtime.refuses:
        return f"{name}, beside this model, cannot load it. {runtime.refuses[model.kind]}", True
    needs = facts.needs(model)[runtime.format]
    if runtime.version and (fault := facts.too_new(runtime.format, needs, runtime.version)):
        return fault
    known = {operator.partition("::")[0] for operator in runtime.operators}
    used = {
        operator.partition(".")[0]
        for operator in model.operators
        if re.fullmatch(r"[\w:.]+", operator, re.ASCII)
    }
    if lacking := sorted(op for op in used - runtime.operators if op.partition("::")[0] in known):
        return (
            f"{name}, beside this model, lacks its operators {', '.join(lacking[:8])}: the model is too new, or "
            "the runtime was reduced for another. Upgrade it, or run `mobilepack runtime` on all the app's bundles."
        ), True
    return None


def _test_cases(files: Sequence[File]) -> Iterator[Problem]:
    """A photo is known by the case of the same name beside it, or by the name that a bundle gives it."""
    stems = {posixpath.splitext(file.name)[0] for file in files if file.test_case}
    folders = {folder for stem in stems if posixpath.basename(folder := posixpath.dirname(stem)) == CASES_DIR}

    def is_case(name: str) -> bool:
        named = re.search(rf"(^|/){CASES_DIR}/case_\d+\.\w+$", name)
        return bool(named) or posixpath.splitext(name)[0] in stems or posixpath.dirname(name) in folders

    yield from _about(
        (file for file in files if (stems or CASES_DIR in file.name) and is_case(file.name)),
        "test-cases",
        f"A bundle's test cases are in the app. They are your own samples, and every user would get them. Copy only "
        f"the model and app/ from a bundle, never {CASES_DIR}/.",
    )


def _is_asset_pack(package: Package, module: str) -> bool:
    return b"asset-pack" in package.read(f"{module}/manifest/AndroidManifest.xml")


def _store_limits(package: Package, files: Sequence[File], split: Split) -> Iterator[Problem]:
    def over(
        size: int, limit: float, what: str, step: str, *names: str, fails: bool = True
    ) -> Iterator[Problem]:
        if size > limit:
            message = f"{what.format(readable(limit))}, and this is {readable(size)}. {step}"
            yield Problem(kind="store-limit", message=message, files=names, fails=fails)

    shrink, download = "Take the savings, or fetch the models after installing.", split.download_bytes
    if package.kind == "APK":
        yield from over(download, _PLAY_MODULE, "Google Play's limit on an app's base download is {}", shrink)
        legacy = "Google Play's limit for an APK is {}"
        yield from over(download, _PLAY_APK, legacy, "Publish an app bundle (AAB).", fails=False)
    elif package.kind == "AAB":
        modules: Counter[str] = Counter()
        for file in files:
            modules[file.name.partition("/")[0]] += file.download_bytes
        packs = [module for module in modules if _is_asset_pack(package, module)]
        for module, size in modules.items():
            what, limit = (
                ("an asset pack", _PLAY_ASSET_PACK) if module in packs else ("a module", _PLAY_MODULE)
            )
            yield from over(
                size, limit, f"Google Play's limit on the download of {what} is {{}}", shrink, module
            )
        later = [
            pack
            for pack in packs
            if b"install-time" not in package.read(f"{pack}/manifest/AndroidManifest.xml")
        ]
        download -= sum(modules[pack] for pack in later)
        yield from over(
            download, _WHOLE_APP, "Google Play's limit on all that is installed at once is {}", shrink
        )
    elif package.kind in ("IPA", "iOS app"):
        yield from over(split.installed_bytes, _WHOLE_APP, "The App Store's limit on an app is {}", shrink)
        for file in files:
            text = file.library.text_bytes if file.library else 0
            what = "The App Store's limit on an executable's __TEXT is {}"
            yield from over(text, _APPLE_TEXT, what, "Move data out of the executable.", file.name)
    if package.kind in ("AAB", "IPA", "iOS app"):
        yield from over(
            download, _MOBILE_DATA, "Stores warn users on mobile data above {}", shrink, fails=False
        )
