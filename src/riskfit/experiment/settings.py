"""A composed config, built and checked."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from hydra import compose, initialize_config_dir
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig, open_dict
from pydantic import Field, PositiveInt, ValidationError

from riskfit.component import Component, Share, explain
from riskfit.conf_dir import CONF
from riskfit.errors import InputError
from riskfit.experiment.defaults import implied
from riskfit.experiment.result import Result


class Settings(Component):
    """The keys of `conf/config.yaml`, and where the run takes place."""

    pipeline: Callable[["Settings"], Result]
    method: Any
    task: Any = None
    risk: Any = None
    dataset: Any
    split: Any
    labels: Any
    trainer: Any
    callbacks: dict[str, Any]
    ckpt_path: Path | None
    tracking: Any
    alpha: Share = Field(examples=[0.1])
    threshold: float | None
    fails: Literal["below", "above"]
    confidence: Share | None = Field(ge=0.5, examples=[0.95])
    by: str | None
    refit: bool
    tuning_share: Share | None
    optimized_metric: str | None
    seed: int = Field(ge=0, lt=2**32)
    epochs: PositiveInt
    batch_size: PositiveInt
    members: PositiveInt

    name: str = ""  # the method's
    folder: Path | None = None  # for checkpoints
    resume: bool = False  # from those in it

    def unused(self) -> dict[str, str]:
        """The keys and groups that change nothing in this run, each with the reason. A key covers those under it."""
        return self.method.unused(self) if hasattr(self.method, "unused") else {}


def build_settings(
    config: DictConfig, folder: Path | None = None, resume: bool = False, name: str = ""
) -> Settings:
    """Instantiate every `_target_`. An unknown key, even one added with `+`, is an `InputError`."""
    try:
        values = instantiate(config, _convert_="all")
        if stray := values.keys() & {"folder", "resume", "name"}:
            raise InputError(
                f"There is no setting '{stray.pop()}'. `riskfit train --cfg job` lists the settings."
            )
        return Settings(**values, folder=folder, resume=resume, name=name)
    except ValidationError as error:
        field = Settings.model_fields.get(str(error.errors()[0]["loc"][0]))
        example = f" Try {field.examples[0]}." if field and field.examples else ""
        raise InputError(explain(error, "") + example) from error
    except InstantiationException as error:
        _, found, key = str(error).rpartition("full_key: ")
        if isinstance(error.__cause__, ValidationError):
            raise InputError(explain(error.__cause__, f"{key}." if found else "")) from error
        raise InputError(
            f"Cannot build {key if found else 'the config'}: {error.__cause__ or error}"
        ) from error


def compose_settings(overrides: Sequence[str] = ()) -> Settings:
    """The settings that `riskfit train` would use with these overrides. `settings.pipeline(settings)` runs them."""
    with initialize_config_dir(str(CONF), version_base="1.3"):
        config = compose("config", ["tracking=null", *implied(overrides)], return_hydra_config=True)
    with open_dict(config):
        name = config.pop("hydra").runtime.choices["method"]
    settings = build_settings(config, name=name)
    typed = [word.partition("=")[0].lstrip("+") + "." for word in overrides]
    for key, why in settings.unused().items():
        if any(each.startswith(f"{key}.") for each in typed):
            raise InputError(f"{key} is not used: {why}. Leave it out.")
    return settings
