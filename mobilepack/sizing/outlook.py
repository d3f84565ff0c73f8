"""What a bundle adds to an app's download, before and after each thing that mobilepack can do about it."""

from mobilepack.core.record import Record
from mobilepack.core.value import Value
from mobilepack.formats import facts


class Stage(Value):
    label: str
    model_bytes: int
    """Always measured."""
    runtime_bytes: int | None
    """None where the size of the runtime is not known."""
    runtime_measured: bool = False
    current: bool = False
    basis: str = ""
    """Where the runtime's figure comes from."""

    @property
    def download_bytes(self) -> int:
        return self.model_bytes + (self.runtime_bytes or 0)


def outlook(record: Record, operators: int, built_runtime_bytes: int | None = None) -> list[Stage]:
    """Without `built_runtime_bytes`, it is that of the reduced runtime on which the bundle last passed."""
    for check in record.checks if built_runtime_bytes is None else ():
        if check.status == "passed" and "runtime_download_bytes" in check.facts:
            built_runtime_bytes = int(check.facts["runtime_download_bytes"])
    footprint = facts.footprint(record.format)
    stock = footprint.download_bytes if footprint else None
    basis = footprint.basis if footprint else f"The size of {record.runtime} is not known here."
    beside = ", stock runtime" if stock else ""
    stages = []
    for trade in record.optimization.trade_offs if record.optimization else ():
        if trade.label == "float" and not trade.chosen:
            label = f"Float model{beside}"
            stages.append(
                Stage(label=label, model_bytes=trade.download_bytes, runtime_bytes=stock, basis=basis)
            )
    now = Stage(
        label=f"This bundle{beside}",
        model_bytes=record.download_bytes,
        runtime_bytes=stock,
        current=True,
        basis=basis,
    )
    stages.append(now)
    after = {"label": "This bundle, reduced runtime", "current": False}
    if built_runtime_bytes is not None:
        after |= {"runtime_bytes": built_runtime_bytes, "runtime_measured": True, "basis": ""}
        stages.append(now.model_copy(update=after))
    elif footprint and footprint.reduction:
        share = footprint.reduction.share(operators)
        after |= {
            "runtime_bytes": round(footprint.download_bytes * share),
            "basis": footprint.reduction.basis,
        }
        stages.append(now.model_copy(update=after))
    return stages
