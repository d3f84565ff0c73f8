"""`mobilepack build`."""

import contextlib
import copy
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Literal, overload

from mobilepack.bundle.folder import Bundle, read_record
from mobilepack.bundle.staging import Stage, staged
from mobilepack.core.errors import MobilepackError, joined, os_errors_explained
from mobilepack.core.files import cache_dir
from mobilepack.core.isolation import isolated
from mobilepack.core.recipe import ImageRecipe
from mobilepack.core.record import Record
from mobilepack.pipeline import checking, choosing, targets
from mobilepack.pipeline.building import Staged, stage_all
from mobilepack.pipeline.targets import Target
from mobilepack.source.config import Options, resolve

PathLike = str | os.PathLike[str]
_KEEP_LOGS_SECONDS = 14 * 86400


@dataclass(frozen=True)
class Outcome:
    """What became of one format. After a mismatch, `bundle` is the failed attempt, kept apart."""

    format: str
    bundle: Bundle | None = None
    error: MobilepackError | None = None
    unchanged: bool = False


@overload
def build(model: Any = None, samples: Any = None, *, format: str | None = None, **options: Any) -> Bundle: ...
@overload
def build(
    model: Any = None, samples: Any = None, *, format: list[str], **options: Any
) -> dict[str, Bundle]: ...
def build(  # type: ignore[misc]
    model: Any = None,
    samples: Iterable[Any] | PathLike | None = None,
    *,
    platform: Literal["android", "ios", "jetson"] | None = None,
    format: str | Sequence[str] | None = None,
    weights: PathLike | None = None,
    input: str | Sequence[str] | None = None,
    optimize: Literal["size", "speed"] | None = None,
    max_drop: float | None = None,
    sample_labels: PathLike | None = None,
    metric: Callable[..., float] | str | None = None,
    seed: int | None = None,
    runtime_version: str | None = None,
    out: PathLike | None = None,
    name: str | None = None,
    labels: Sequence[str] | PathLike | None = None,
    image: ImageRecipe | Mapping[str, Any] | None = None,
    tokenizer: str | None = None,
    tolerance: float | None = None,
    timeout: float | None = None,
    extras: bool | None = None,
    layers: bool | None = None,
    report_photos: bool | None = None,
    trust_pickle: bool | None = None,
    skip_check: bool | None = None,
    force: bool | None = None,
    config: PathLike | None = None,
) -> Bundle | dict[str, Bundle]:
    """Build a model into a checked bundle; a list of formats gives a bundle for each, by name.

    The options are those of `mobilepack build`, and one left at None comes from mobilepack.toml or its default.
    Raises CheckFailed on a mismatch, NotRun if the check could not run, and MobilepackError for the rest.
    """
    given = {key: value for key, value in locals().items() if key != "config"}
    outcomes = build_each(resolve(given, Path(config) if config else None))
    if error := joined([outcome.error for outcome in outcomes if outcome.error]):
        raise error
    bundles = {outcome.format: outcome.bundle for outcome in outcomes if outcome.bundle}
    return bundles if len(bundles) > 1 or isinstance(format, list) else next(iter(bundles.values()))


@os_errors_explained()
def build_each(options: Options) -> list[Outcome]:
    """One format's failure leaves the others' results."""
    options = options.model_copy(
        update={"model": _on_cpu(options.model), "samples": _samples_on_cpu(options.samples)}
    )
    chosen = targets.chosen_formats(options)
    outcomes = {
        f.name: Outcome(f.name, error=error) for f in chosen if (error := targets.problem(f, options))
    }
    ready = [format for format in chosen if format.name not in outcomes]
    if not ready:
        return list(outcomes.values())
    log = _new_log()
    with contextlib.ExitStack() as stack:
        final = (
            stack.enter_context(staged(targets.destination(options, "auto")))
            if "auto" in options.format
            else None
        )
        places = {
            f.name: final.scratch / f.name if final else targets.destination(options, f.name) for f in ready
        }
        stages = {
            name: stack.enter_context(staged(places[name])) for name in sorted(places)
        }  # one order: no deadlock
        planned = [Target(f, targets.version_for(f, options), stages[f.name]) for f in ready]
        results: Sequence[Staged]
        try:
            # The child watches the formats' own children, so it is given longer than they are.
            results = isolated(
                partial(stage_all, options, planned, log), log, options.timeout + 5 * (len(planned) > 1)
            )
        except MobilepackError as error:
            if len(planned) > 1:
                raise
            results = [error]
        if final:
            name, result = choosing.choose(options, planned, results, final.folder)
            return [_finish(name, final, result, options)]
        for target, result in zip(planned, results, strict=True):
            outcomes[target.format.name] = _finish(target.format.name, target.stage, result, options)
    if not any(outcome.error for outcome in outcomes.values()):
        log.unlink()
    return [outcomes[format.name] for format in chosen]


def _finish(format: str, stage: Stage, result: Staged, options: Options) -> Outcome:
    """Publish a bundle that passed. Otherwise leave the previous one as it is, and say so."""
    if result is None:
        return Outcome(format, Bundle(stage.destination, read_record(stage.destination)), unchanged=True)
    old = (
        f"\n{stage.destination} is unchanged: it is the old bundle, from the previous build."
        * stage.has_previous
    )
    if not isinstance(result, Record):
        return Outcome(format, error=type(result)(f"{result}{old}") if old else result)
    check = result.checks[0]
    if check.status == "passed" or (check.status == "not run" and options.skip_check):
        stage.publish()
        return Outcome(format, Bundle(stage.destination, result))
    kept = stage.keep_failed()
    lines = [f"Parity {check.status} for {format}.", *checking.findings(check)]
    if check.status == "not run":
        lines.append("--skip-check writes the bundle all the same, marked as not checked.")
    if kept:
        lines.append(f"This attempt is kept for diagnosis in {kept}. Do not ship it.")
    error = checking.error_for(check.status, "\n".join(lines) + old)
    return Outcome(format, Bundle(kept, result) if kept else None, error)


def _on_cpu(model: Any) -> Any:
    """A forked child cannot use its parent's GPU."""
    torch = sys.modules.get("torch")
    if (
        torch
        and isinstance(model, torch.nn.Module)
        and any(p.device.type not in ("cpu", "meta") for p in model.parameters())
    ):
        return copy.deepcopy(model).cpu()
    return model


def _samples_on_cpu(samples: Any) -> Any:
    torch = sys.modules.get("torch")
    if torch and isinstance(samples, list | tuple):
        return torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.cpu, samples)
    return samples


def _new_log() -> Path:
    folder = cache_dir("logs")
    for old in folder.glob("*.log"):
        with contextlib.suppress(OSError):
            if time.time() - old.stat().st_mtime > _KEEP_LOGS_SECONDS:
                old.unlink()
    descriptor, name = tempfile.mkstemp(".log", time.strftime("build-%Y%m%d-%H%M%S-"), folder)
    os.close(descriptor)
    return Path(name)
