"""A `riskfit train` command line, composed by Hydra.

`hydra.main` is not used: it composes a job's config when the job starts, reports one failure of many,
and answers a mistyped key by suggesting `+`.
"""

import difflib
import io
import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, Self

import yaml
from cachetools import LRUCache
from hydra import initialize_config_dir
from hydra.core.config_search_path import ConfigSearchPath
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.core.plugins import Plugins
from hydra.core.utils import configure_log, env_override
from hydra.errors import HydraException, MissingConfigException
from hydra.plugins.search_path_plugin import SearchPathPlugin
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from riskfit.conf_dir import CONF
from riskfit.errors import InputError
from riskfit.experiment.defaults import implied
from riskfit.jobs import flags, private
from riskfit.jobs.overrides import as_text, covers, for_shell, hide_password, key_of, repair

log = logging.getLogger(__name__)

_UNKNOWN_KEY = re.compile(r"Could not override '(.+?)'\.\s+(To append|No match|Did you mean)")
_NUMBER = re.compile(r"([\w.]+)=(-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:e-?[0-9]+)?)")


class _OwnConfigs(SearchPathPlugin):
    """Search `--config-path`, then the shipped configs, then `--config-dir`."""

    first: str | None = None
    last: str | None = None

    def manipulate_search_path(self, search_path: ConfigSearchPath) -> None:
        if self.first:
            search_path.prepend("command-line", f"file://{Path(self.first).resolve()}", anchor="main")
        if self.last:
            search_path.append("command-line", f"file://{Path(self.last).resolve()}")


def _open_hydra(config_path: str | None, config_dir: str | None) -> initialize_config_dir:
    for given in filter(None, (config_path, config_dir)):
        if not Path(given).is_dir():
            raise InputError(f"{given} is not a folder. Give the folder that holds your config files.")
    if config_dir:
        for shipped in sorted(CONF.rglob("*.yaml")):
            own = Path(config_dir) / shipped.relative_to(CONF)
            if own.exists() and not own.samefile(shipped):
                log.warning("warning: %s is ignored: riskfit ships a config of that name. Rename it.", own)
    Plugins.instance().register(_OwnConfigs)
    GlobalHydra.instance().clear()
    _OwnConfigs.first, _OwnConfigs.last = config_path, config_dir
    try:
        return initialize_config_dir(str(CONF), "riskfit", version_base="1.3")
    finally:
        _OwnConfigs.first = _OwnConfigs.last = None


@contextmanager
def _hydra_printing() -> Iterator[None]:
    """Hydra answers some flags through the root logger, and would leave it set up for that."""
    root = logging.getLogger()
    level, handlers = root.level, root.handlers[:]
    try:
        with redirect_stdout(io.StringIO()) as text:
            yield
    finally:
        root.setLevel(level)
        root.handlers = handlers
    print(hide_password(text.getvalue()), end="")


def _keys(config: Any, prefix: str = "") -> Iterator[str]:
    for key, value in config.items():
        yield f"{prefix}{key}"
        if isinstance(value, dict):
            yield from _keys(value, f"{prefix}{key}.")


def _tracking(config: DictConfig) -> dict[str, str] | None:
    if config.get("tracking") is None:
        return None
    values = dict(config.tracking) if OmegaConf.is_dict(config.tracking) else {}
    if set(values) != {"uri", "experiment"} or not all(values.values()):
        raise InputError("tracking takes tracking.uri and tracking.experiment; tracking=null turns it off.")
    return {key: str(value) for key, value in values.items()}


def _why_a_sweep(config: DictConfig) -> str | None:
    for group in ("hydra/launcher", "hydra/sweeper"):
        if (choice := config.hydra.runtime.choices[group]) != "basic":
            return f"{group}={choice} only takes effect in a sweep."
    if config.hydra.sweeper.get("params"):
        return "This config describes a sweep, in hydra.sweeper.params."
    return None


class Command:
    """The words after `riskfit train`. Hydra is open for composing until the `with` block ends."""

    tracking: dict[str, str] | None  # set by `compose`; the only place that holds the address's password

    def __init__(self, words: list[str]) -> None:
        self.parser = flags.parser()
        self.flags = self.parser.parse_intermixed_args(words)
        if self.flags.experimental_rerun:
            raise InputError("riskfit loads no pickled config. Run the original command again.")
        if self.flags.shell_completion:
            raise InputError("Hydra's shell completion does not work under a subcommand.")
        self.name = self.flags.config_name
        self.overrides = [repair(word, self.flags.multirun) for word in self.flags.overrides]
        self._composed: LRUCache[tuple[str, ...], tuple[DictConfig, list[str]]] = LRUCache(64)
        self._stack = ExitStack()
        self._stack.enter_context(_open_hydra(self.flags.config_path, self.flags.config_dir))
        self.loader = GlobalHydra.instance().config_loader()
        self.grammar = OverridesParser.create(self.loader)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def answer_query(self) -> bool:
        """Serve the flags that print something and run nothing. False if there is none."""
        if asked := bool(self.flags.hydra_help or self.flags.cfg or self.flags.info):
            with self.explained(self.overrides), _hydra_printing():
                private.print_answer(self.parser, self.flags, self._completed(self.overrides))
        return asked

    def _completed(self, overrides: list[str]) -> list[str]:
        """What Hydra is given for these typed overrides."""
        for key, _, value in (word.partition("=") for word in overrides):
            if value.lower() == "null" and self.loader.get_group_options(key) and key != "callbacks":
                raise InputError(
                    f"{key} cannot be null. Choose from: {', '.join(self.loader.get_group_options(key))}."
                )
        return implied(["callbacks=[]" if word == "callbacks=null" else word for word in overrides])

    def load(self, overrides: list[str], mode: RunMode) -> tuple[DictConfig, list[str]]:
        """Compose without the overrides whose keys this config lacks, and return those keys too."""
        absent: list[str] = []
        while True:
            words = [word for word in overrides if key_of(word) not in absent]
            with self.explained(words):
                try:
                    return self.loader.load_configuration(self.name, self._completed(words), mode), absent
                except HydraException as error:
                    found = _UNKNOWN_KEY.match(str(error))
                    if not found or covers("hydra", found[1]) or found[1] not in map(key_of, words):
                        raise
                    absent.append(found[1])

    def compose(self) -> DictConfig:
        """The config of a single run, or the part that all jobs of a sweep share."""
        swept = [item for item in self.grammar.parse_overrides(self.overrides) if item.is_sweep_override()]
        mode = RunMode.MULTIRUN if self.flags.multirun or swept else RunMode.RUN
        config, absent = self.load(self.overrides, mode)
        with self.explained(self.overrides):
            self.tracking = _tracking(config)
            if self._forget_password():
                config, absent = self.load(self.overrides, mode)
            self._without_password(config)
            configure_log(config.hydra.hydra_logging, config.hydra.verbose)
            if self.flags.multirun:
                config.hydra.mode = RunMode.MULTIRUN
            # Fixed here, so that every process means the same folders.
            for output in (config.hydra.run, config.hydra.sweep):
                output.dir = str(Path(output.dir).expanduser().absolute())
        if not self.is_sweep(config):
            self._check_single(config, swept, absent)
            config.hydra.mode = RunMode.RUN
        return config

    def _forget_password(self) -> bool:
        """Take it out of the overrides and the environment, which Hydra, submitit and Slurm write to files."""
        before = (self.overrides, address := os.environ.get("MLFLOW_TRACKING_URI", ""))
        self.overrides = [hide_password(w) if covers("tracking", key_of(w)) else w for w in self.overrides]
        if address:
            self._stack.enter_context(env_override({"MLFLOW_TRACKING_URI": hide_password(address)}))
        return before != (self.overrides, hide_password(address))

    def _without_password(self, config: DictConfig) -> None:
        if self.tracking and OmegaConf.is_dict(config.get("tracking")):  # a config file may hold it too
            config.tracking.uri = hide_password(self.tracking["uri"])

    def is_sweep(self, config: DictConfig) -> bool:
        return config.hydra.mode == RunMode.MULTIRUN

    def _check_single(self, config: DictConfig, swept: list[Override], absent: list[str]) -> None:
        if absent:
            raise InputError(self.unknown_key(absent[0], self.overrides))
        if swept:
            key, _, value = str(swept[0].input_line).partition("=")
            raise InputError(
                f"{key}={value} has several values. Add -m to run each; for a list type '{key}=[{value}]'; "
                f"for one piece of text type {as_text(key, value)}."
            )
        if "hydra.mode=RUN" not in self.overrides and (reason := _why_a_sweep(config)):
            raise InputError(f"{reason} Add -m.")

    def space(self, config: DictConfig) -> dict[str, Override]:
        """What a sweep sets or varies, by key: `hydra.sweeper.params`, unless typed, and what was typed."""
        with self.explained(self.overrides):
            params = (config.hydra.sweeper.params or {}).items()
            words = [*(repair(f"{key}={values}", True) for key, values in params), *self.overrides]
            items = self.grammar.parse_overrides(words)
        return {item.get_key_element(): item for item in items if not item.is_hydra_override()}

    def compose_job(self, config: DictConfig, overrides: list[str]) -> tuple[DictConfig, list[str]]:
        """As `load`, for one job of the sweep that `config` describes. The next call may change the result.

        Composing is most of a small job's cost, so jobs that differ only in plain numbers share one composition.
        """
        numbers = {match[1]: match[2] for match in map(_NUMBER.fullmatch, overrides) if match}
        kind = tuple(key_of(word) if _NUMBER.fullmatch(word) else word for word in overrides)
        if known := self._composed.get(kind):
            for key in numbers.keys() - set(known[1]):
                OmegaConf.update(known[0], key, json.loads(numbers[key]))
            return known
        shared: Any = OmegaConf.to_container(config.hydra.overrides.hydra)
        composed, absent = self.load([*shared, *overrides], RunMode.RUN)
        OmegaConf.copy_cache(config, composed)  # so that ${now:} is the same for all
        self._without_password(composed)
        # Not if a number names a group's option, another override touches it, or the config reads the overrides.
        keys = [*map(key_of, overrides)]
        plain = all(key not in composed.hydra.runtime.choices for key in numbers)
        plain &= all(keys.count(key) == 1 for key in numbers) and not any("{" in word for word in overrides)
        if plain and not re.search(r"\$\{[^}]*override", str(composed)):
            self._composed[kind] = composed, absent
        return composed, absent

    def alone(self, overrides: list[str]) -> str:
        """What to type to run one job of this sweep by itself."""
        words = []
        for flag in ("config_path", "config_dir", "config_name"):
            if (value := getattr(self.flags, flag)) != self.parser.get_default(flag):
                words += [f"--{flag.replace('_', '-')}", value]
        words += [*overrides, *(word for word in self.overrides if covers("tracking", key_of(word)))]
        config, _ = self.load(overrides, RunMode.RUN)
        if self.is_sweep(config) or _why_a_sweep(config):
            words.append("hydra.mode=RUN")
        return for_shell("riskfit", "train", *words)

    @contextmanager
    def explained(self, overrides: list[str]) -> Iterator[None]:
        """Turn the errors of Hydra and OmegaConf into one message."""
        try:
            yield
        except UnicodeDecodeError as error:
            raise InputError("A config file is not UTF-8 text. Save it as UTF-8.") from error
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            raise InputError(hide_password(self._explain(error, overrides))) from error

    def _explain(self, error: Exception, overrides: list[str]) -> str:
        text = str(error)
        if isinstance(error, MissingConfigException) and error.options:
            group, _, option = str(error.missing_cfg_file).rpartition("/")
            return f"There is no {group} '{option}'. Choose from: {', '.join(error.options)}."
        if isinstance(error, MissingConfigException):
            return f"There is no config '{error.missing_cfg_file}'. Check its name, and --config-dir."
        if found := _UNKNOWN_KEY.match(text):
            return self.unknown_key(found[1], overrides)
        if found := re.match(
            r"(?:Multiple values for )?([\w/]+)(\. To override| appears more than once)", text
        ):
            return f"{found[1]} is chosen twice. Type {found[1]}=NAME, without +."
        if isinstance(error, yaml.YAMLError):
            return f"A config file is not valid YAML: {text}"
        if isinstance(error.__cause__, OmegaConfBaseException):
            text = f"{text}: {error.__cause__}".lstrip(": ")
        if "Missing mandatory value" in text and (key := getattr(error, "full_key", None)):
            return f"{key} needs a value. Add {key}=VALUE."
        return re.sub(r"\n\s+(object|reference)_type=.*", "", text.strip()).replace("\n    full_key:", ", in")

    def unknown_key(self, key: str, overrides: list[str]) -> str:
        groups = {word: word.partition("=")[0] for word in overrides}
        choices = [
            word for word, group in groups.items() if group != key and self.loader.get_group_options(group)
        ]
        config, _ = self.load(choices, RunMode.MULTIRUN)
        known = {*_keys(OmegaConf.to_container(config)), *config.hydra.runtime.choices}
        others = sorted(name for name in known if not f"{key}.".startswith(f"{name}."))
        ending = "." + key.rpartition(".")[2]
        elsewhere = [name for name in others if f".{name}".endswith(ending) and not name.startswith("hydra")]
        near = elsewhere or difflib.get_close_matches(key, others, n=1, cutoff=0.75)
        listing = " ".join(["riskfit train", *(word for word in choices if "," not in word), "--cfg job"])
        hint = f" Did you mean '{near[0]}'?" if near else ""
        if key.startswith(
            ("trainer.", "method.learner.", "method.network.", "method.optimizer.", "method.scheduler.")
        ):
            hint += f" For another argument of that class, type +{key}."
        elif key == "dataset.path":
            hint = " Add dataset=table."
        return f"There is no setting '{key}'.{hint} `{listing}` lists the settings."
