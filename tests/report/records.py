"""A record that fills every part of the report."""

from mobilepack.core.record import Record


def comparison(error: float, status: str = "passed", case: str = "cat.jpg") -> dict:
    output = {"name": "logits", "error": error, "tolerance": 1e-3, "worst_case": case, "top1_agreement": 0.98}
    cases = {f"{n}.jpg": 10.0 ** -(7 + n) for n in range(8)} | {case: error}
    return {"status": status, "outputs": [output], "cases": cases}


def check(where: str = "host", place: str = "host", status: str = "passed", **more) -> dict:
    return {"where": where, "place": place, "runtime": "ONNX Runtime 1.32.0", "status": status, **more}


def full_record(text: str = "cat.jpg", **changes) -> Record:
    """`text` stands wherever a user's words can."""
    layers = [{"module": f"blocks.{n}.conv", "error": 1e-7 * 1.1**n if n < 30 else 0.02} for n in range(48)]
    trade_offs = [("float", 13_000_000, 3.4, 0), ("int8", 3_300_000, 2.0, 0.3), (text, 1_900_000, 2.0, 0.8)]
    fields = {
        "name": text,
        "platform": "android",
        "format": "onnx",
        "runtime": "ONNX Runtime",
        "runtime_version": "1.32.0",
        "model_file": "model.ort",
        "manifest_file": "operators.config",
        "signature": {
            "inputs": [{"name": "image", "dtype": "uint8", "shape": [1, 224, 224, 3]}],
            "outputs": [{"name": "logits", "dtype": "float32", "shape": [1, 1000]}],
            "input_tree": {"kind": "tensor", "name": "image"},
            "output_tree": {"kind": "tensor", "name": "logits"},
        },
        "route": "export",
        "tolerance": 1e-3,
        "cases": [{"name": text, "file": "testing/0.npz", "origin": "sample", "photo": "testing/0.png"}],
        "checks": [
            check(
                against_eager=comparison(2e-6, case=text),
                timings={"load": 9, "first_run": 5, "median": 3.4, "p90": 4},
            ),
            check(
                "arm64 Cortex-A53",
                "emulated",
                "failed",
                against_host=comparison(0.04, "failed", text) | {"problems": [text]},
                causes=[text],
                layers=[*layers, {"module": text, "error": 0.04}],
                first_diverging_layer="blocks.30.conv",
            ),
        ],
        "optimization": {
            "goal": "size",
            "max_drop": 1,
            "measure": "top-1 agreement",
            "trade_offs": [
                {
                    "label": label,
                    "download_bytes": size,
                    "latency_ms": ms,
                    "drop": drop,
                    "chosen": drop == 0.8,
                }
                for label, size, ms, drop in [*trade_offs, ("too few levels", 1_200_000, None, 60)]
            ],
        },
        "choices": [
            {"format": "onnx", "download_bytes": 1_900_000, "chosen": True},
            {"format": "tvm", "problem": text},
        ],
        "notes": [text],
        "model_bytes": 3_600_000,
        "download_bytes": 1_900_000,
        "tools": {"torch": "2.14.1"},
    }
    return Record.model_validate(fields | changes)
