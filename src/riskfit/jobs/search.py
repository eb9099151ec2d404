"""`hydra/sweeper=optuna`: Optuna chooses each batch of jobs from the results of those before it."""

import json
import logging
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

import optuna
from hydra.core.override_parser.types import IntervalSweep, Override
from hydra.errors import InstantiationException
from hydra.utils import instantiate
from omegaconf import DictConfig
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from pydantic import Field, PositiveInt, ValidationError

from riskfit.component import Component
from riskfit.errors import InputError
from riskfit.files import write_json
from riskfit.jobs import naming, runs, selection
from riskfit.jobs.overrides import MAX_JOBS, covers, key_of, values_of
from riskfit.jobs.runs import Record

log = logging.getLogger(__name__)

TRIALS = "trials.json"

Plan = Callable[[list[str], int], tuple[Path, Record]]  # from a job's overrides and number


class _Settings(Component):
    """`conf/hydra/sweeper/optuna.yaml`."""

    n_trials: PositiveInt = Field(le=MAX_JOBS)
    n_jobs: PositiveInt | None
    direction: selection.Direction | None
    sampler: Any
    params: Any


def _dimension(item: Override) -> tuple[BaseDistribution, Callable[[Any], str]]:
    """What Optuna draws for a swept key, and how a draw is typed."""
    if isinstance(interval := item.value(), IntervalSweep):
        low, high = cast(float, interval.start), cast(float, interval.end)
        if isinstance(low, int) and isinstance(high, int):
            return IntDistribution(low, high, log="log" in interval.tags), str
        return FloatDistribution(low, high, log="log" in interval.tags), lambda x: repr(float(f"{x:.6g}"))
    values = values_of(item)
    if item.is_range_sweep():  # by position, which keeps their order
        return IntDistribution(0, len(values) - 1), values.__getitem__
    return CategoricalDistribution(values), str


def _not_searchable(key: str) -> InputError:
    return InputError(
        f"A search cannot vary {key}: its trials must share their rows and their metric, or choosing one voids "
        "the bound. Give it one value, and run a search for each."
    )


class Search:
    """An Optuna study, driven by ask and tell.

    It keeps no results, only each trial's draws. A resumed search asks for those trials again and reads their
    folders, so a trial is run again if it failed or its settings or data changed, and no score is stale.
    """

    def __init__(self, config: DictConfig, space: dict[str, Override], plan: Plan) -> None:
        try:
            self.settings = _Settings(
                **{str(k): v for k, v in config.hydra.sweeper.items() if k != "_target_"}
            )
            self._sampler(0)
        except ValidationError as error:
            problem = error.errors()[0]
            raise InputError(f"hydra.sweeper.{problem['loc'][0]}: {problem['msg']}.") from error
        self.space, self.plan, self.path = space, plan, Path(config.hydra.sweep.dir, TRIALS)
        self.distributions, self.spell = {}, {}
        for key, item in space.items():
            if item.is_sweep_override():
                if any(covers(name, key_of(key)) for name in selection.ROWS):
                    raise _not_searchable(key)
                try:
                    self.distributions[key], self.spell[key] = _dimension(item)
                except ValueError as error:
                    raise InputError(f"Cannot search {item.input_line}: {error}") from error
        if not self.distributions:
            raise InputError(
                "There is nothing to search. Add a range, such as 'method.penalty=interval(1,30)'."
            )
        self.examples = [plan(self._words(draws), 0)[1] for draws in self._corners()]
        for record in self.examples:
            self._check_rows(record)
        metric = self.examples[0].config.get(selection.METRIC)
        self.direction = selection.direction(metric, self.settings.direction)

    def _sampler(self, number: int) -> Any:
        """Seeded afresh for each trial, so that a resumed search draws what an unbroken one would."""
        seed = self.settings.sampler.get("seed")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        try:
            return instantiate(
                self.settings.sampler, seed=None if seed is None else (seed * MAX_JOBS + number) % 2**32
            )
        except InstantiationException as error:
            raise InputError(f"Cannot build hydra.sweeper.sampler: {error.__cause__ or error}") from error

    def _words(self, draws: dict[str, Any]) -> list[str]:
        return [
            f"{key}={self.spell[key](draws[key])}" if key in draws else str(item.input_line)
            for key, item in self.space.items()
        ]

    def _corners(self) -> Iterator[dict[str, Any]]:
        """Draws in which each option appears, so that a mistake shows before any trial runs."""
        options: dict[str, Any] = {
            key: getattr(each, "choices", None) or [each.high]  # type: ignore[attr-defined]
            for key, each in self.distributions.items()
        }
        yield (first := {key: values[0] for key, values in options.items()})
        yield from (first | {key: value} for key, values in options.items() for value in values[1:])

    def _check_rows(self, record: Record) -> None:
        """A group's option, such as a method, can bring its own partition."""
        first, other = selection.rows_of(self.examples[0]), selection.rows_of(record)
        for key in first | other:
            if first.get(key) != other.get(key):
                raise _not_searchable(f"{key}, which differs between the options searched")

    def _earlier(self, searched: list[str]) -> list[dict[str, Any]]:
        try:
            saved = json.loads(self.path.read_bytes())
            if sorted(saved["space"]) == sorted(searched):
                return list(saved["trials"])
            log.warning("warning: the ranges have changed, so the search starts afresh. Earlier runs stay.")
        except FileNotFoundError:
            pass
        except (ValueError, TypeError, KeyError) as error:
            raise InputError(f"{self.path} is damaged. Remove it to start the search afresh.") from error
        return []

    def run(self, run: Callable[[list[tuple[Path, Record]]], None], width: int) -> None:
        """Hand `run` one batch of jobs after another: `width` at a time, unless `n_jobs` says otherwise."""
        searched = [str(self.space[key].input_line) for key in self.distributions]
        drawn, size = self._earlier(searched), self.settings.n_jobs or width
        study = optuna.create_study(direction=self.direction)
        for draws in drawn:
            study.enqueue_trial(draws)
        for first in range(0, self.settings.n_trials, size):
            trials = []
            for number in range(first, min(first + size, self.settings.n_trials)):
                study.sampler = self._sampler(number)
                trials.append(study.ask(self.distributions))
            drawn[first : first + len(trials)] = [trial.params for trial in trials]
            write_json(self.path, {"space": searched, "trials": drawn})
            jobs = [self.plan(self._words(trial.params), trial.number) for trial in trials]
            for trial, (_, record) in zip(trials, jobs, strict=True):
                self._check_rows(record)
                record.name = naming.name_trial(record, trial.number, [key_of(key) for key in trial.params])
            run(jobs)
            for trial, (folder, _) in zip(trials, jobs, strict=True):
                value = selection.score(folder, runs.read_record(folder))
                study.tell(trial, value, optuna.trial.TrialState.FAIL if value is None else None)
