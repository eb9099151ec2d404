"""A composed config, built and checked."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

from hydra import compose, initialize_config_dir
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig
from pydantic import Field, PositiveInt, ValidationError

from riskfit.component import Component, Share
from riskfit.conf_dir import CONF
from riskfit.errors import InputError
from riskfit.experiment.result import Result


class Settings(Component):
    """The keys of `conf/config.yaml`. Each pipeline checks that the groups it was given suit it."""

    pipeline: Callable[["Settings"], Result]
    method: Any
    dataset: Any
    split: Any
    labels: Any
    trainer: Any
    tracking: Any
    alpha: Share = Field(examples=[0.1])
    threshold: float = Field(gt=1, le=100, examples=[95])
    risk: Literal["among_failing", "all_plans"]
    confidence: Share | None = Field(ge=0.5, examples=[0.95])
    seed: int = Field(ge=0, lt=2**32)
    epochs: PositiveInt
    batch_size: PositiveInt
    members: PositiveInt


def build_settings(config: DictConfig) -> Settings:
    """Instantiate every `_target_`. An unknown key, even one added with `+`, is an `InputError`."""
    try:
        return Settings(**instantiate(config, _convert_="all"))
    except ValidationError as error:
        raise InputError(_explain(error, "")) from error
    except InstantiationException as error:
        _, found, key = str(error).rpartition("full_key: ")
        prefix = f"{key}." if found else ""
        if isinstance(error.__cause__, ValidationError):
            raise InputError(_explain(error.__cause__, prefix)) from error
        raise InputError(
            f"Cannot build {key if found else 'the config'}: {error.__cause__ or error}"
        ) from error


def compose_settings(overrides: Sequence[str] = ()) -> Settings:
    """The settings that `riskfit train` would use with these overrides."""
    with initialize_config_dir(str(CONF), version_base="1.3"):
        return build_settings(compose("config", ["tracking=null", *overrides]))


def _explain(error: ValidationError, prefix: str) -> str:
    problem = error.errors()[0]
    key = prefix + ".".join(map(str, problem["loc"][:1]))
    if problem["type"] == "extra_forbidden":
        return f"There is no setting '{key}'. `riskfit train --cfg job` lists the settings."
    given = "" if problem["type"] == "missing" or not problem["loc"] else f"={problem['input']}"
    field = Settings.model_fields.get(key)
    example = f", such as {field.examples[0]}" if field and field.examples else ""
    return f"{key.rstrip('.')}{given}: {problem['msg'].removeprefix('Value error, ')}{example}."
