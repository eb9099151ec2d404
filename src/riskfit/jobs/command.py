"""A `riskfit train` command line, composed by Hydra.

`hydra.main` is not used: it composes a job's config when the job starts, reports one failure of many,
and answers a mistyped key by suggesting `+`.
"""

import difflib
import io
import itertools
import logging
import math
import re
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import Any, Self

import yaml
from hydra import version
from hydra._internal.core_plugins.basic_sweeper import BasicSweeper
from hydra._internal.hydra import Hydra
from hydra._internal.utils import create_config_search_path, get_args_parser
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from riskfit.conf_dir import CONF
from riskfit.errors import InputError
from riskfit.jobs.overrides import as_text, repair

log = logging.getLogger(__name__)

MAX_JOBS = 10_000


def _open_hydra(config_path: str | None, config_dir: str | None) -> Hydra:
    """Search `--config-path`, then the shipped configs, then `--config-dir`."""
    version.setbase("1.3")
    search_path = create_config_search_path(str(CONF))
    for given in filter(None, (config_path, config_dir)):
        if not Path(given).is_dir():
            raise InputError(f"{given} is not a folder. Give the folder that holds your config files.")
    if config_path:
        search_path.prepend("command-line", f"file://{Path(config_path).resolve()}", anchor="main")
    if config_dir:
        search_path.prepend("command-line", f"file://{Path(config_dir).resolve()}", anchor="schema")
        for shipped in sorted(CONF.rglob("*.yaml")):
            own = Path(config_dir) / shipped.relative_to(CONF)
            if own.exists() and not own.samefile(shipped):
                log.warning("warning: %s is ignored: riskfit ships a config of that name. Rename it.", own)
    GlobalHydra.instance().clear()
    return Hydra.create_main_hydra2("riskfit", search_path)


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
    print(text.getvalue(), end="")


def _keys(config: Any, prefix: str = "") -> Iterator[str]:
    for key, value in config.items():
        yield f"{prefix}{key}"
        if isinstance(value, dict):
            yield from _keys(value, f"{prefix}{key}.")


class Command:
    def __init__(self, words: list[str]) -> None:
        self.parser = get_args_parser()
        self.parser.prog, self.parser.usage = "riskfit train", "%(prog)s [-m] [KEY=VALUE ...]   (see --help)"
        self.flags = self.parser.parse_intermixed_args(words)
        if self.flags.experimental_rerun:
            raise InputError("riskfit loads no pickled config. Run the original command again.")
        self.name = self.flags.config_name or "config"
        self.overrides = [repair(word, self.flags.multirun) for word in self.flags.overrides]
        self.hydra = _open_hydra(self.flags.config_path, self.flags.config_dir)
        self.grammar = OverridesParser.create(self.hydra.config_loader)
        self.swept = [
            item for item in self.grammar.parse_overrides(self.overrides) if item.is_sweep_override()
        ]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        GlobalHydra.instance().clear()

    def answer_query(self) -> bool:
        """Serve the flags that print something and run nothing. False if there is none."""
        flags = self.flags
        with self.explained(self.overrides), _hydra_printing():
            if flags.hydra_help:
                self.hydra.hydra_help(self.name, self.parser, flags)
            elif flags.cfg:
                self.hydra.show_cfg(self.name, self.overrides, flags.cfg, flags.package, flags.resolve)
            elif flags.info:
                self.hydra.show_info(flags.info, self.name, self.overrides)
            elif flags.shell_completion:
                raise InputError("Hydra's shell completion does not work under a subcommand.")
            else:
                return False
        return True

    def compose(self) -> DictConfig:
        """The config of a single run, or the part that all jobs of a sweep share."""
        with self.explained(self.overrides):
            mode = RunMode.MULTIRUN if self.flags.multirun or self.swept else RunMode.RUN
            config = self.hydra.compose_config(self.name, self.overrides, mode, with_log_configuration=True)
            config.hydra.mode = RunMode.MULTIRUN if self.is_sweep(config) else RunMode.RUN
            # Fixed here, so that every process means the same folders.
            for output in (config.hydra.run, config.hydra.sweep):
                output.dir = str(Path(output.dir).expanduser().absolute())
        if not self.is_sweep(config):
            self._check_single(config)
        return config

    def is_sweep(self, config: DictConfig) -> bool:
        return self.flags.multirun or config.hydra.mode == RunMode.MULTIRUN

    def _check_single(self, config: DictConfig) -> None:
        if self.swept:
            key, _, value = str(self.swept[0].input_line).partition("=")
            raise InputError(
                f"{key}={value} has several values. Add -m to run each; for a list type '{key}=[{value}]'; "
                f"for one piece of text type {as_text(key, value)}."
            )
        if (launcher := config.hydra.runtime.choices["hydra/launcher"]) != "basic":
            raise InputError(f"hydra/launcher={launcher} only takes effect in a sweep. Add -m.")
        if config.hydra.sweeper.get("params"):
            raise InputError("This config describes a sweep, in hydra.sweeper.params. Add -m.")

    def jobs(self, config: DictConfig) -> list[list[str]]:
        """The overrides of each job of a sweep."""
        if config.hydra.sweeper._target_ != f"{BasicSweeper.__module__}.BasicSweeper":
            raise InputError("riskfit runs grids of values, and no other sweeper. Drop hydra/sweeper.")
        params = [f"{key}={values}" for key, values in (config.hydra.sweeper.params or {}).items()]
        with self.explained(self.overrides):
            words = [*(repair(word, True) for word in params), *config.hydra.overrides.task]
            parsed = self.grammar.parse_overrides(words)
            lists = [item.sweep_string_iterator() for item in parsed if item.is_discrete_sweep()]
            if math.prod(len(list(itertools.islice(values, MAX_JOBS + 1))) for values in lists) > MAX_JOBS:
                raise InputError(f"The sweep has more than {MAX_JOBS:,} jobs. Run it in parts.")
            jobs = BasicSweeper.split_arguments(parsed, None)[0]
        if not jobs:
            raise InputError("The sweep has no jobs: one of its ranges or globs is empty.")
        return jobs

    def compose_job(self, config: DictConfig, overrides: list[str]) -> DictConfig:
        with self.explained(overrides):
            return self.hydra.config_loader.load_sweep_config(config, overrides)

    @contextmanager
    def explained(self, overrides: list[str]) -> Iterator[None]:
        """Turn the errors of Hydra and OmegaConf into one message."""
        try:
            yield
        except UnicodeDecodeError as error:
            raise InputError("A config file is not UTF-8 text. Save it as UTF-8.") from error
        except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
            raise InputError(self._explain(error, overrides)) from error

    def _explain(self, error: Exception, overrides: list[str]) -> str:
        text = str(error)
        if isinstance(error, MissingConfigException) and error.options:
            group, _, option = str(error.missing_cfg_file).rpartition("/")
            return f"There is no {group} '{option}'. Choose from: {', '.join(error.options)}."
        if isinstance(error, MissingConfigException):
            return f"There is no config '{error.missing_cfg_file}'. Check its name, and --config-dir."
        if found := re.match(r"Could not override '(.+?)'\.\s+(To append|No match)", text):
            return self._unknown_key(found[1], overrides)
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

    def _unknown_key(self, key: str, overrides: list[str]) -> str:
        loader = self.hydra.config_loader
        groups = {word: word.partition("=")[0] for word in overrides}
        choices = [word for word, group in groups.items() if group != key and loader.get_group_options(group)]
        config = self.hydra.compose_config(self.name, choices, RunMode.MULTIRUN)
        known = {*_keys(OmegaConf.to_container(config)), *config.hydra.runtime.choices}
        others = sorted(name for name in known if not f"{key}.".startswith(f"{name}."))
        ending = "." + key.rpartition(".")[2]
        elsewhere = [name for name in others if f".{name}".endswith(ending) and not name.startswith("hydra")]
        near = elsewhere or difflib.get_close_matches(key, others, n=1, cutoff=0.75)
        listing = " ".join(["riskfit train", *(word for word in choices if "," not in word), "--cfg job"])
        hint = f" Did you mean '{near[0]}'?" if near else ""
        return f"There is no setting '{key}'.{hint} `{listing}` lists the settings."
