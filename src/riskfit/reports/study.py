"""What a run found, as its reports read it."""

import math
import textwrap
from dataclasses import dataclass
from typing import Any, Protocol

from riskfit.data.dataset import Dataset
from riskfit.models.certificate import Certificate
from riskfit.models.predictor import Predictor
from riskfit.reports.wording import decimals, number


@dataclass(frozen=True)
class Study:
    name: str  # of the method, with the seed
    evaluation: Any  # the task's `Evaluation`
    metrics: dict[str, Any]
    predictor: Predictor  # the one that is kept
    certificate: Certificate  # of the weakest fold
    curves: dict[str, list[float]]
    warnings: list[str]
    noun: str

    @property
    def dataset(self) -> Dataset:
        return self.evaluation.dataset

    @property
    def verdict(self) -> str:
        """What is and is not guaranteed."""
        certificate, statement = self.certificate, self.certificate.statement(self.noun)
        if certificate.upper_limit is None and certificate.text:
            lacks = (
                self.evaluation.risk.threshold is not None
                and certificate.bound
                and not certificate.miss_bound
            )
            return (
                statement
                + f" Nothing is guaranteed about the share of failing {self.noun}s that are skipped."
                * bool(lacks)
            )
        lead = "Certified in every fold." if certificate.certified else "Not certified."
        return f"{lead} The weakest fold's model: {statement}"

    @property
    def protocol(self) -> str:
        tests = self.evaluation.tests
        fold, members = tests[0].fold, len({test.fold.member for test in tests})
        sizes = (
            f"{len(fold.train):,} rows train, {len(fold.calibration):,} calibrate and {len(fold.test):,} test"
        )
        return (
            f"Splits: {len(tests) // members}. In the first, {sizes}. "
            f"The spread (sd) is across {'members' if members > 1 else 'repeats'}."
        )


class Report(Protocol):
    def text(self) -> str:
        """For the terminal."""

    def html(self) -> str:
        """One self-contained page."""


def figure(value: float | None, digits: int = 3) -> str:
    """With more digits where it would read as 0 or 1 and is not, and fewer where it is large."""
    if value is None or math.isnan(value):
        return "" if value is None else "n/a"
    if math.isinf(value):
        return "infinite"
    return number(value, decimals(value, digits, value / 10, 1 - value if value < 1 else 0))


def with_sd(metrics: dict[str, Any], name: str, digits: int = 3) -> list[str]:
    """A metric and its standard deviation, of which rounding error is no part."""
    mean, sd = metrics[name], metrics.get(f"{name}_sd")
    return [figure(mean, digits), figure(0 if mean and sd and sd < 1e-9 * abs(mean) else sd, digits)]


def paragraphs(*texts: str) -> str:
    return "\n".join(textwrap.fill(line, 110) for text in texts for line in text.splitlines() if line)
