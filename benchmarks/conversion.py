"""Which models build in which formats, and whether each bundle is right on inputs that its build never saw.

    python benchmarks/conversion.py                    the table of 7 models and 5 formats
    python benchmarks/conversion.py --architectures    14 more models, for Android and iOS
    python benchmarks/conversion.py --models tdnn ssdlite --formats onnx coreml

Exits 1 if a bundle that built is wrong. Off macOS, Core ML files are evaluated, not run by Core ML.
"""

import argparse
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import torch
from conversion_models import ARCHITECTURES, TABLE, Example

import mobilepack
from mobilepack.parity.comparer import compare

FORMATS = ("lite", "onnx", "coreml", "executorch", "litert")
SEEN, UNSEEN = range(2), range(2, 7)


def cell(example: Example, format: str, out: Path) -> tuple[str, str]:
    """The verdict, and what is behind it."""
    try:
        bundle = mobilepack.build(
            example.model,
            [example.sample(number) for number in SEEN],
            platform="ios" if format == "coreml" else "android",
            format=format,
            input=example.inputs,
            out=out,
        )
    except mobilepack.MobilepackError as error:
        return "refused", "\n" + "\n".join(f"      {line}" for line in str(error).splitlines())
    tree = bundle.record.signature.output_tree
    expected, actual = {}, {}
    with mobilepack.load(out) as packaged, torch.no_grad():
        for answers, run in ((expected, example.model), (actual, packaged)):
            for number in UNSEEN:
                flat = tree.flatten(run(*example.sample(number)))
                answers[f"sample {number}"] = {name: tensor.numpy() for name, tensor in flat.items()}
    comparison = compare(expected, actual)
    if comparison.status != "passed":
        return "WRONG" if comparison.status == "failed" else "unproven", comparison.problems[0]
    sizes = [next(iter(outputs.values())).shape for outputs in expected.values()]
    varying = [str(list(axis)) for axis in zip(*sizes, strict=True) if len(set(axis)) > 1]
    counts = f", output sizes {' '.join(varying)}" if varying else ""
    return "right", f"by {bundle.record.route}, error {max(comparison.cases.values()):.0e}{counts}"


def main() -> int:
    models = TABLE | ARCHITECTURES
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--architectures", action="store_true")
    parser.add_argument("--models", nargs="+", choices=models)
    parser.add_argument("--formats", nargs="+", choices=FORMATS)
    options = parser.parse_args()
    verdicts: Counter[str] = Counter()
    for name in options.models or (ARCHITECTURES if options.architectures else TABLE):
        torch.manual_seed(0)
        example = models[name]()
        for format in options.formats or (FORMATS if name in TABLE else ("onnx", "coreml")):
            start = time.monotonic()
            with tempfile.TemporaryDirectory() as folder:
                verdict, detail = cell(example, format, Path(folder) / "bundle")
            verdicts[verdict] += 1
            print(f"{name:16}{format:11}{verdict:9}{time.monotonic() - start:4.0f} s  {detail}", flush=True)
    print(
        f"Of {verdicts.total()} cells: "
        + ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items())
    )
    return int("WRONG" in verdicts)


if __name__ == "__main__":
    sys.exit(main())
