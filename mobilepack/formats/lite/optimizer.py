"""The part of a lite build that the target's own torch does: optimizing a frozen model and writing bytecode.

It stands alone as a runner does (see runtimes/worker.py). Loading it writes the model file from `task.json`
beside the frozen model, and serves that file, so that one start of torch both makes and tries it.
"""

from __future__ import annotations

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.jit._serialization import load as load_script  # torch 2.16 has no torch.jit.load
from torch.utils import mobile_optimizer

from . import runner


def load(frozen: Path, job: dict[str, Any]) -> tuple[Callable[[dict[str, Any]], list[Any]], str]:
    task = json.loads(frozen.with_name("task.json").read_bytes())
    runner.use_phone_kernels()
    try:
        module = load_script(str(frozen))
    except RuntimeError as error:  # the first line names the operator, and pages of source follow it
        raise RuntimeError(_gist(str(error))) from None
    if task["passes"]:
        kinds = mobile_optimizer.MobileOptimizerType.__members__  # type: ignore[attr-defined]
        blocked = {kind for name, kind in kinds.items() if name not in task["passes"]}
        module = mobile_optimizer.optimize_for_mobile(module, blocked)
    draft, model = frozen.with_name("model.ptl"), Path(task["model"])
    module._save_for_lite_interpreter(str(draft))
    del module
    _copy_without_debug_records(draft, model)
    draft.unlink()
    return runner.load(model, job)


def _copy_without_debug_records(source: Path, destination: Path) -> None:
    """They hold the paths and the text of the user's source files."""
    reader: Any = torch._C.PyTorchFileReader(str(source))
    writer: Any = torch._C.PyTorchFileWriter(str(destination))
    for name in sorted(reader.get_all_records()):
        if not name.endswith((".debug_pkl", "serialization_id")):
            record = reader.get_record(name)
            writer.write_record(name, record, len(record))
    writer.write_end_of_file()


def _gist(message: str) -> str:
    lines = [line.strip() for line in message.splitlines() if line.strip()]
    marked = [lines[index - 1] for index, line in enumerate(lines) if line.endswith("<--- HERE")]
    return "\n".join([lines[0], *marked[-1:]])
