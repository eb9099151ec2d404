"""The base of the parts that a config builds, and how they are built."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, ValidationError

from riskfit.errors import InputError

Share = Annotated[float, Field(gt=0, lt=1)]
Array = Annotated[  # nested lists in JSON
    np.ndarray, BeforeValidator(lambda values: np.asarray(values, float)), PlainSerializer(np.ndarray.tolist)
]


class Component(BaseModel):
    """Checked, immutable settings: an unknown key or a value out of range is refused when it is built.

    Defaults live in `conf/`; a field has one here only to say that it may be left out.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        arbitrary_types_allowed=True,
        allow_inf_nan=False,
        ser_json_inf_nan="strings",  # an array may hold infinity, and strict JSON may not
        coerce_numbers_to_str=True,
    )


def unwrapped(factory: Callable[..., Any]) -> partial[Any]:
    """To read a factory's `func` and `keywords` from, through any layers of `partial`."""
    if not isinstance(factory, partial):
        return partial(factory)
    inner = unwrapped(factory.func)
    return partial(inner.func, *inner.args, *factory.args, **inner.keywords | factory.keywords)


def asked_for(factory: Callable[..., Any], key: str) -> set[str]:
    """The arguments of the factory at `key` that the config leaves open. One that it lacks is refused."""
    plain = unwrapped(factory)
    known = inspect.signature(plain.func).parameters
    if not any(each.kind is each.VAR_KEYWORD for each in known.values()) and (
        unknown := plain.keywords.keys() - known.keys()
    ):
        raise InputError(
            f"There is no setting '{key}.{unknown.pop()}'. `riskfit train --cfg job` lists the settings."
        )
    return known.keys() - plain.keywords.keys()


def offer(factory: Callable[..., Any], key: str, **offered: Any) -> Any:
    """Call the factory that the config names at `key`, with whichever of `offered` it has arguments for."""
    asked = asked_for(factory, key)
    try:
        return factory(**{name: value for name, value in offered.items() if name in asked})
    except ValidationError as error:
        raise InputError(explain(error, f"{key}.")) from error
    except InputError:
        raise
    except (TypeError, ValueError) as error:
        raise InputError(f"Cannot build {key}: {error}. Check its settings.") from error


def explain(error: ValidationError, prefix: str) -> str:
    """A refused setting in one line."""
    problem = error.errors()[0]
    key = prefix + ".".join(map(str, problem["loc"][:1]))
    if problem["type"] == "extra_forbidden":
        return f"There is no setting '{key}'. `riskfit train --cfg job` lists the settings."
    given = "" if problem["type"] == "missing" or not problem["loc"] else f"={problem['input']}"
    return f"{key.rstrip('.')}{given}: {problem['msg'].removeprefix('Value error, ')}."
