"""Optimizes an .onnx file for Arm and saves it as .ort. Stands alone, to run in the pinned release.

python to_ort.py SOURCE DESTINATION LEVEL
"""

import os
import sys

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime


def main(source: str, destination: str, level: str) -> None:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, level)
    options.optimized_model_filepath = destination
    options.log_severity_level = 3
    options.add_session_config_entry("session.save_model_format", "ORT")
    options.add_session_config_entry("session.qdqisint8allowed", "1")  # Arm has signed int8 kernels
    options.add_session_config_entry("session.disable_prepacking", "1")
    # The NCHWc layout exists only on x86.
    onnxruntime.InferenceSession(
        source, options, providers=["CPUExecutionProvider"], disabled_optimizers=["NchwcTransformer"]
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
    os._exit(0)
