"""What an app could save. Each saving stands alone: where two touch the same file, they do not add up."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence

from mobilepack import formats
from mobilepack.formats import facts
from mobilepack.runtimes.record import RuntimeRecord
from mobilepack.sizing import models
from mobilepack.sizing.outlook import Stage
from mobilepack.sizing.package import Package
from mobilepack.sizing.results import File, Saving
from mobilepack.sizing.scan import each
from mobilepack.sizing.units import readable

_WORTH_SAYING = 1000
_PHONE_ABIS = ("arm64-v8a", "arm64")
_SHED_AS_INT8 = {"float64": 7 / 8, "float32": 3 / 4, "float16": 1 / 2, "bfloat16": 1 / 2}


def find(
    package: Package,
    shipped: Sequence[File],
    delivered: Sequence[File],
    built: RuntimeRecord | None,
    stages: Sequence[Stage],
) -> list[Saving]:
    found = [
        *_reduced_runtimes(delivered, built),
        *_bundle_runtime(stages),
        *_unused_abis(package, shipped),
        *_debug_symbols(delivered),
        *_duplicates(delivered),
        *_float_weights(delivered),
    ]
    return sorted((s for s in found if s.download_bytes >= _WORTH_SAYING), key=lambda s: -s.download_bytes)


def _saving(kind: str, message: str, files: Sequence[File], size: float, measured: bool) -> Saving:
    return Saving(
        kind=kind,
        message=message,
        files=tuple(file.name for file in files),
        download_bytes=round(size),
        basis="measured" if measured and not any(file.estimated for file in files) else "estimated",
    )


def _reduced_runtimes(files: Sequence[File], built: RuntimeRecord | None) -> Iterator[Saving]:
    holders = defaultdict(list)
    for file in files:
        for runtime in file.library.runtimes if file.library else ():
            if runtime.role == "runtime":
                holders[runtime.format].append(file)
    for format, libraries in holders.items():
        name, footprint = formats.get(format).runtime, facts.footprint(format)
        if built and built.format == format:
            # The library that was built stands for one ABI, and says nothing measured about the others.
            abi = "x86_64" if built.target.endswith(("x86_64", "host")) else "arm64"
            replaced = [file for file in libraries if file.library and file.library.abi.startswith(abi)][:1]
            size = sum(file.download_bytes for file in replaced) - built.download_bytes
            message = f"Replace the stock {name} with the one that was built for {built.target}."
            yield _saving("reduced-runtime", message, replaced, size, measured=True)
        elif footprint and footprint.reduction:
            stock = [f for f in libraries if f.library and f.library.bytes > footprint.installed_bytes / 4]
            used = {
                op
                for file in files
                if file.model and file.model.format == format
                for op in file.model.operators
            }
            kept = footprint.reduction.share(len(used)) if used else footprint.reduction.share(1000)
            how = (
                "`mobilepack runtime BUNDLE --target ...`"
                if formats.part(format, "reduce")
                else "the vendor's tools"
            )
            message = f"Build a reduced {name}, with only the operators of the app's models: {how}."
            yield _saving(
                "reduced-runtime", message, stock, sum(f.download_bytes for f in stock) * (1 - kept), False
            )


def _bundle_runtime(stages: Sequence[Stage]) -> Iterator[Saving]:
    if stages and not stages[-1].current:
        message = (
            "Ship a reduced runtime in place of the stock one: `mobilepack runtime BUNDLE --target ...`."
        )
        yield _saving(
            "reduced-runtime", message, [], stages[-2].download_bytes - stages[-1].download_bytes, False
        )


def _unused_abis(package: Package, files: Sequence[File]) -> Iterator[Saving]:
    if package.kind in ("AAB", "bundle") or not any(file.abi in _PHONE_ABIS for file in files):
        return
    unused = [file for file in files if file.abi and file.abi not in _PHONE_ABIS]
    message = {
        "APK": "Libraries for ABIs other than arm64-v8a serve emulators and old phones. Set `ndk.abiFilters`, or "
        "publish an app bundle so that each phone gets only its own.",
        "AAR": "An APK takes every ABI of this library. Set `ndk.abiFilters` to arm64-v8a, or publish an app bundle.",
    }.get(package.kind, "Code for ABIs other than arm64 does not run on current phones. Leave it out.")
    yield _saving("unused-abis", message, unused, sum(file.download_bytes for file in unused), measured=True)


def _debug_symbols(files: Sequence[File]) -> Iterator[Saving]:
    unstripped = [(file, file.library) for file in files if file.library and file.library.debug_bytes]
    size = sum(min(file.download_bytes, library.debug_download_bytes) for file, library in unstripped)
    unpacked = readable(sum(library.debug_bytes for _, library in unstripped))
    message = f"Strip these libraries, which hold {unpacked} of debug symbols. Upload the symbols to the store apart."
    yield _saving("debug-symbols", message, [file for file, _ in unstripped], size, measured=False)


def _duplicates(files: Sequence[File]) -> Iterator[Saving]:
    alike = defaultdict(list)
    for file in files:
        if file.open and file.download_bytes >= _WORTH_SAYING:
            alike[file.crc, file.unpacked_bytes, file.abi].append(file)
    candidates = [file for group in alike.values() if len(group) > 1 for file in group]
    digests = {}

    def digest(file: File) -> None:
        assert file.open
        with file.open() as blob:
            hashed = hashlib.sha256()
            for chunk in blob.chunks():
                hashed.update(chunk)
        digests[id(file)] = hashed.digest()

    each(digest, candidates)
    equal = defaultdict(list)
    for file in candidates:
        equal[digests[id(file)], file.abi].append(file)
    groups = sorted((group for group in equal.values() if len(group) > 1), key=lambda g: -g[0].download_bytes)
    size = sum(file.download_bytes for group in groups for file in group[1:])
    message = "These files are duplicates, byte for byte. Keep one of each."
    yield _saving("duplicates", message, [file for group in groups for file in group], size, measured=True)


def model_download(file: File, named: dict[str, File]) -> int:
    """With the files of weights that it names."""
    others = models.companion_names(file.model, file.name) if file.model else {}
    return file.download_bytes + sum(named[name].download_bytes for name in others if name in named)


def _float_weights(files: Sequence[File]) -> Iterator[Saving]:
    named = {file.name: file for file in files}
    floating, size = [], 0.0
    for file in files:
        if file.model and (whole := sum(layer.bytes for layer in file.model.layers)):
            shed = (
                sum(count * _SHED_AS_INT8.get(dtype, 0) for dtype, count in file.model.weight_types.items())
                / whole
            )
            if shed > 1 / 4:  # a quantized model keeps some floats
                floating.append(file)
                size += shed * model_download(file, named)
    message = (
        "These models have float weights. Build them with `--optimize size`; this figure assumes 8 bits each."
    )
    yield _saving("optimize-size", message, floating, size, measured=False)
