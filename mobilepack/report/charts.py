"""Where the marks of each chart go. Positions are shares of an axis, from 0 to 1."""

import math
from dataclasses import dataclass

from mobilepack.core.results import Optimization, TradeOff
from mobilepack.sizing.units import readable

_LOWEST, _HIGHEST = -9, 1  # powers of ten: from under float32's rounding to wholly wrong
ERROR_TICKS = [10.0**power for power in range(_LOWEST + 1, _HIGHEST, 2)]


def error_position(error: float) -> float:
    if math.isnan(error):
        return 1.0
    return min(1.0, (math.log10(max(error, 10.0**_LOWEST)) - _LOWEST) / (_HIGHEST - _LOWEST))


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    step: float

    @classmethod
    def covering(cls, values: list[float]) -> "Axis":
        low, high = min(0.0, *values), max(values)
        rough = (high - low or 1) / 5
        power = 10 ** math.floor(math.log10(rough))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough)
        return cls(step * math.floor(low / step), step * (math.floor(high / step) + 1), step)

    def position(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)

    @property
    def ticks(self) -> list[float]:
        return [self.low + n * self.step for n in range(round((self.high - self.low) / self.step) + 1)]


@dataclass(frozen=True)
class TradeOffPlot:
    title: str
    points: list[tuple[int, TradeOff, float, float]]
    """Each candidate's number in the table, and its place across and up."""
    x_ticks: list[tuple[str, float]]
    y_ticks: list[tuple[str, float]]
    limit: float


def trade_off_plot(optimization: Optimization) -> TradeOffPlot | None:
    timed = optimization.goal == "speed" and any(trade.latency_ms for trade in optimization.trade_offs)
    drawn = [
        (number, trade, cost)
        for number, trade in enumerate(optimization.trade_offs, 1)
        if (cost := trade.latency_ms if timed else trade.download_bytes) is not None
        and math.isfinite(trade.drop)
    ]
    if not drawn:
        return None
    across = Axis.covering([cost for _, _, cost in drawn])
    # One ruined candidate would flatten all the others, so it is drawn at the top edge.
    ceiling = 5 * max(optimization.max_drop, 1)
    up = Axis.covering([min(trade.drop, ceiling) for _, trade, _ in drawn] + [optimization.max_drop])
    ruined = any(trade.drop > up.high for _, trade, _ in drawn)
    return TradeOffPlot(
        "Time per run" if timed else "Download",
        [(n, trade, across.position(cost), min(1, up.position(trade.drop))) for n, trade, cost in drawn],
        [(f"{tick:g} ms" if timed else readable(tick), across.position(tick)) for tick in across.ticks],
        [
            (f"{tick:.3g}" + "+" * (ruined and tick > up.high - up.step / 2), up.position(tick))
            for tick in up.ticks
        ],
        up.position(optimization.max_drop),
    )
