"""The base of every value that is stored or printed as JSON."""

from pydantic import BaseModel, ConfigDict


class Value(BaseModel):
    # Validators are built on first use, which keeps commands quick to start.
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True, ser_json_inf_nan="strings")
