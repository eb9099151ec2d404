"""The base of everything that a config builds through `_target_`."""

from typing import Annotated

from pydantic import BaseModel, ConfigDict, Field

Share = Annotated[float, Field(gt=0, lt=1)]


class Component(BaseModel):
    """Checked, immutable settings: an unknown key or a value out of range is refused when it is built.

    Fields have no defaults, because each default lives in `conf/`.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        arbitrary_types_allowed=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
    )
