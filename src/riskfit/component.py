"""The base of everything that is built from a config or loaded from a saved model."""

from typing import Annotated

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer

Share = Annotated[float, Field(gt=0, lt=1)]
Array = Annotated[  # nested lists in JSON
    np.ndarray, BeforeValidator(lambda values: np.asarray(values, float)), PlainSerializer(np.ndarray.tolist)
]


class Component(BaseModel):
    """Checked, immutable settings: an unknown key or a value out of range is refused when it is built.

    Fields have no defaults, because each default lives in `conf/`.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        arbitrary_types_allowed=True,
        allow_inf_nan=False,
        ser_json_inf_nan="strings",  # an array may hold infinity, and strict JSON may not
        coerce_numbers_to_str=True,
    )
