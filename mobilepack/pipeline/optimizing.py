"""`--optimize`: write candidates, judge each in its real runtime, and back off until the limit holds."""

import math
import statistics
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import partial

from mobilepack import formats
from mobilepack.core import progress
from mobilepack.core.errors import ConversionFailed, MobilepackError, RuntimeFailed, summarize
from mobilepack.core.files import deflated_bytes
from mobilepack.core.results import Optimization, TradeOff
from mobilepack.core.signature import Tensors
from mobilepack.optimize.plan import Plan
from mobilepack.optimize.planner import Planner, half_precision
from mobilepack.optimize.samples import FEWEST
from mobilepack.parity import noise
from mobilepack.parity.comparer import compare
from mobilepack.parity.rows import COARSE
from mobilepack.pipeline.converting import Attempt, Workbench, Written
from mobilepack.pipeline.preparing import Prepared
from mobilepack.pipeline.studying import Studies, repeatable

_LARGE_MODEL = 1_000_000
_MOST_TRIALS = 6
_ENOUGH_TRIALS = {"size": 4, "speed": 3}  # once one has passed
_AIM = 0.8  # of the limit: two roundings of one allowance differ by about a fifth
_GROWTH = 1.4  # The loss grows as this power of the allowance.
_CLOSE_ENOUGH = {"size": 0.65, "speed": 0.5}
_WORTHWHILE = 1.1  # A bolder plan must promise this gain in speed.
_TIMING_NOISE = 1.1, 0.5  # a factor, and milliseconds


@dataclass
class _Trial:
    written: Written
    row: TradeOff
    tolerance: float | None
    allowance: float = 0
    noise_limits: dict[str, dict[str, float]] = field(default_factory=dict)


def optimize(
    prepared: Prepared, studies: Studies, bench: Workbench, attempt: Attempt
) -> tuple[Attempt, Optimization]:
    """The best candidate, in the place of `attempt`'s float file; that stays if none does better within the limit."""
    options = prepared.options
    assert options.optimize
    search = _Search(prepared, studies, bench, attempt)
    with repeatable():
        search.run()
    trials = search.timed()
    baseline = trials[0].row
    passing = [trial for trial in trials[1:] if trial.row.drop <= search.limit]
    if options.optimize == "size":
        best = min([trials[0], *passing], key=lambda trial: trial.row.download_bytes)
    else:
        # The boldest plan that passed, and not the best time, so that noise in the timings cannot change the file.
        best = max(passing, key=lambda trial: trial.allowance, default=trials[0])
        if (
            best.row.latency_ms
            and baseline.latency_ms
            and best.row.latency_ms > baseline.latency_ms * _TIMING_NOISE[0] + _TIMING_NOISE[1]
        ):
            search.notes.append("The int8 file that keeps the accuracy is slower than float here.")
            best = trials[0]
    notes = [*search.notes, *_warnings(best.row, baseline)]
    is_slow = (best.row.latency_ms or 0) * 2 > (baseline.latency_ms or math.inf)
    if options.optimize == "speed" and is_slow and options.platform == "android" and not options.format:
        notes.append(
            "ExecuTorch and LiteRT have faster int8 kernels for many models: with their extras installed, "
            "--format auto keeps the fastest."
        )
    if best is trials[0]:
        notes.append(
            "The bundle holds the float model: no candidate did better within the limit. "
            "A larger --max-drop, or more samples, may allow one."
        )
    else:
        attempt = bench.check(best.written.moved(attempt.written.artifact.path.parent), best.tolerance)
    plan = best.written.captured.plan
    return attempt, Optimization(
        goal=options.optimize,
        max_drop=options.max_drop,
        measure=search.guard.measure if search.guard else "not measured: there are too few real samples",
        trade_offs=tuple(trial.row.model_copy(update={"chosen": trial is best}) for trial in trials),
        tolerance=best.tolerance,
        device_tolerance=prepared.subject.tolerance
        if isinstance(plan, Plan) and plan.computes_in_float
        else None,
        noise_limits=best.noise_limits,
        notes=tuple(notes),
    )


class _Search:
    def __init__(self, prepared: Prepared, studies: Studies, bench: Workbench, attempt: Attempt) -> None:
        self._prepared, self._bench, self._options = prepared, bench, prepared.options
        if not bench.format.abilities:
            able = [format.name for format in formats.every() if format.abilities]
            raise MobilepackError(
                f"--optimize does not reach the {bench.format.name} format. "
                f"Leave it out, or use one of: {', '.join(able)}."
            )
        self._abilities = bench.format.abilities
        self._has_integers = studies.uses_integers(self._abilities)
        studied = studies.get(attempt.written.captured)
        self._captured, self._network, self._study = studied.captured, studied.network, studied.study
        size = deflated_bytes(attempt.written.artifact.path)
        self._trials = [
            _Trial(
                attempt.written, TradeOff(label="float", download_bytes=size, latency_ms=None, drop=0), None
            )
        ]
        self.guard = studied.guard
        self.notes: list[str] = []
        self.limit = self._options.max_drop * self._share()

    def run(self) -> None:
        abilities, for_size = self._abilities, self._options.optimize == "size"
        if not (self._has_integers or abilities.half_arithmetic):
            self.notes.append(
                f"mobilepack has no faster arithmetic for the {self._bench.format.name} format. "
                "--optimize size works with it."
            )
            return
        if not self._options.max_drop:
            return
        if not self.guard:
            gain = (
                "make the download about five times smaller again" if for_size else "allow faster arithmetic"
            )
            self.notes.append(
                f"With fewer than {FEWEST} real samples nothing can be judged, so only what is safe was done. "
                f"About 200 --samples would {gain}."
            )
        if self._study and self._has_integers and self._back_off(Planner(self._study, abilities)):
            return
        if for_size:
            self._try(half_precision(self._network))
        elif abilities.half_arithmetic and self.guard:
            self._try(Plan(self._network.program, "float16 arithmetic", half_arithmetic=True))

    def _back_off(self, planner: Planner) -> bool:
        """Each measurement says what allowance to try next."""
        limit = allowance = self.limit
        passed, failed, slowness = 0.0, math.inf, math.inf
        for_speed = planner.goal == "speed"
        seen: list[object] = []
        while (turn := len(seen)) < _MOST_TRIALS and allowance > limit * 1e-4:
            plan = planner.plan(allowance)
            if plan.is_float and not seen and allowance < 10 * limit:  # The prediction may be too careful.
                allowance *= 3
                continue
            if (key := plan.outline()) in seen or plan.is_float:
                if passed or plan.is_float:
                    break
                failed, allowance = allowance, allowance / 3
                continue
            if for_speed and plan.slowness * _WORTHWHILE > slowness:
                break
            seen.append(key)
            drop = self._try(plan, allowance)
            if drop is None:
                break
            if drop <= limit:
                passed, slowness = allowance, plan.slowness
                if (
                    drop >= limit * _CLOSE_ENOUGH[planner.goal]
                    or turn >= _ENOUGH_TRIALS[planner.goal] - 1
                    or (for_speed and plan.slowness < _WORTHWHILE)
                ):
                    break
            else:
                failed = allowance
                if passed and turn >= _ENOUGH_TRIALS[planner.goal] - 1:
                    break
            aim = _AIM * (1 if passed else 0.8 ** max(turn - 1, 0))
            allowance *= min(max((aim * limit / max(drop, 1e-9)) ** (1 / _GROWTH), 1 / 16), 8)
            if not passed < allowance < failed:
                allowance = (passed * failed) ** 0.5
        return passed > 0

    def _share(self) -> float:
        """Of the limit, to spend. Its last three quarters buy a bit a weight, which in a small model is nothing."""
        count = self._network.weight_count
        return min(max(count / _LARGE_MODEL, 0.25), 1) if self._options.optimize == "size" else 1

    def _try(self, plan: Plan, allowance: float = 0) -> float | None:
        """The points that the plan's file loses; None if it cannot be written or run."""
        progress.report(f"Trying {plan.label}")
        cases, folder = self._prepared.subject.cases, self._bench.scratch / f"candidate-{len(self._trials)}"
        try:
            written = self._bench.write(
                replace(self._captured, plan=plan), folder, self._trials[0].written.dropped
            )
            with written.artifact.session() as session:
                run = partial(written.artifact.call, session)
                drop = self.guard.drop(run) if self.guard else 0.0
                answers = {case.name: run(case.inputs) for case in cases}
        except (ConversionFailed, RuntimeFailed) as error:
            self.notes.append(f"Left out {plan.label}: {summarize(error)}")
            return None
        expected = {case.name: case.outputs for case in cases}
        tolerance = _tolerance(expected, answers, COARSE if self.guard else 0.02)
        has_rows = any("?" in spec.shape or spec.count for spec in self._captured.signature.outputs)
        if tolerance and has_rows and not plan.computes_in_float:
            tolerance = max(tolerance, COARSE)  # Another processor's rounding may keep other detections.
        if tolerance is None and drop <= self._options.max_drop:
            self.notes.append(
                f"Left out {plan.label}: its answers to the bundle's cases are too far from the model's."
            )
            return 4 * self._options.max_drop
        row = TradeOff(
            label=plan.label, download_bytes=deflated_bytes(written.artifact.path), latency_ms=None, drop=drop
        )
        is_wide = tolerance and tolerance > COARSE and not has_rows
        limits = noise.limits(noise.noise(expected, answers)) if is_wide else {}
        self._trials.append(_Trial(written, row, tolerance, allowance, limits))
        return drop

    def timed(self) -> list[_Trial]:
        """Each file runs in turn with the float one, so that the machine's other work slows both alike."""
        first, *others = self._trials
        if self._bench.format.host_place != "host":
            return self._trials
        progress.report("Timing the candidates on the host")
        inputs = self._prepared.subject.cases[0].inputs
        ratios, floats = [], []
        with first.written.artifact.session() as baseline:
            for trial in others or [first]:
                with trial.written.artifact.session() as session:
                    times: list[tuple[float, float]] = []
                    while len(times) < 3 or (len(times) < 20 and sum(map(sum, times)) < 1000):
                        first.written.artifact.call(baseline, inputs)
                        trial.written.artifact.call(session, inputs)
                        times.append((baseline.last_ms, session.last_ms))
                usual, ours = (min(column) for column in zip(*times, strict=True))
                floats.append(usual)
                ratios.append(ours / max(usual, 1e-6))
        for trial, ratio in zip(self._trials, [1, *ratios], strict=False):
            trial.row = trial.row.model_copy(update={"latency_ms": ratio * statistics.median(floats)})
        return self._trials


def _tolerance(expected: dict[str, Tensors], actual: dict[str, Tensors], loosest: float) -> float | None:
    """What parity must allow this file, with room for another processor's rounding; None if nothing would do."""
    error = max(compare(expected, actual, loosest).cases.values(), default=float("inf"))
    needed = float(f"{max(1.5 * error, 1e-3):.2g}")
    choices = (
        [needed, loosest]
        if needed <= loosest
        else [needed]
        if loosest == COARSE and needed < float("inf")
        else []
    )
    return next((one for one in choices if compare(expected, actual, one).status == "passed"), None)


def _warnings(chosen: TradeOff, baseline: TradeOff) -> Iterator[str]:
    if chosen.download_bytes > baseline.download_bytes:
        yield f"The download is {chosen.download_bytes - baseline.download_bytes:,} bytes larger than float's."
    if chosen.latency_ms and baseline.latency_ms and chosen.latency_ms > 1.02 * baseline.latency_ms:
        yield f"On the host it is slower than float: {chosen.latency_ms:.3g} ms against {baseline.latency_ms:.3g}."
    if chosen.latency_ms is None and chosen is not baseline:
        yield "The file was not timed, as its runtime does not run here. It may be slower than float."
