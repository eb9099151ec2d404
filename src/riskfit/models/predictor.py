"""The fitted predictor: the one that is scored, saved, served and used for decisions."""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from riskfit.conformal.arrays import as_floats
from riskfit.data.dataset import Inputs, as_inputs
from riskfit.data.features import Features, compared, folded
from riskfit.data.grouping import codes_of
from riskfit.errors import InputError
from riskfit.models.certificate import Certificate
from riskfit.models.fitted import Given
from riskfit.models.guard import Concerns
from riskfit.models.risks import Risk
from riskfit.models.rules import CrossValidated, Fixed, Rule
from riskfit.models.scorer import Scorer
from riskfit.models.scores import Interval, Sets
from riskfit.tables import Table
from riskfit.tables.table import listed

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Intervals:
    """Arrays have one entry a row."""

    predicted: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    margin: np.ndarray  # between the prediction and the end that faces the threshold, as a mean over members
    clears: np.ndarray  # the whole interval is on the passing side of the threshold
    concerns: Concerns | None

    @property
    def doubted(self) -> np.ndarray:
        return self.concerns.any() if self.concerns else np.zeros_like(self.clears)


@dataclass(frozen=True)
class ClassSets:
    predicted: np.ndarray  # (rows,) the likeliest class
    sets: np.ndarray  # (rows, K) booleans

    def columns(self, classes: Sequence[str]) -> dict[str, Any]:
        names = np.array(classes, dtype=object)
        joined = ["|".join(names[row]) for row in self.sets]
        return {"predicted": names[self.predicted], "set": joined, "size": self.sets.sum(1)}


class _RowDraws:
    """Uniform draws that follow from the seed and the row, so that a row gets one set in whatever batch."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values

    @classmethod
    def of(cls, inputs: Inputs, seed: int) -> "_RowDraws":
        rng = np.random.default_rng([seed, 3])
        if isinstance(inputs, Features):
            digests = inputs.digests()
        else:
            bits = inputs.flatten(1).float().contiguous().numpy().view(np.uint32)
            factors = rng.integers(2**63, size=bits.shape[1], dtype=np.uint64) * 2 + 1
            digests = np.concatenate(
                [part @ factors for part in np.array_split(bits, 1 + bits.size // 2**22)]
            )
        return cls(pd.util.hash_array(digests ^ rng.integers(2**63, dtype=np.uint64)))

    def __getitem__(self, rows: np.ndarray) -> "_RowDraws":
        return _RowDraws(self.values[rows])

    def random(self, shape: tuple[int, ...]) -> np.ndarray:
        return ((self.values >> 11) / 2**53).reshape(shape)


@dataclass(frozen=True)
class Predictor:
    """Preprocessing, a model and a calibrated rule. `riskfit.load` and `riskfit.calibrate` return one.

    `predict` is the way in for tables and arrays, and `certificate.statement()` says what is guaranteed.
    """

    scorers: list[Scorer]  # one, or those of cross-validation
    score: Interval | Sets
    risk: Risk
    rules: dict[str, Rule]  # by group, or one under ""
    certificate: Certificate
    shape: tuple[int, ...]  # of one input
    slack: float = 0  # widens each interval by more than a model's rounding, so that a tie is never skipped
    by: str | None = None
    classes: list[str] | None = None
    id_column: str | None = None
    case_column: str | None = None  # rows that share it are skipped whole
    exact: Sequence[str] = ()  # text columns in which letter case counts
    tabular: bool = False  # whether the features have names
    seed: int = 0

    @property
    def scorer(self) -> Scorer:
        return self.scorers[0]

    @property
    def columns(self) -> dict[str, str] | None:
        """The columns that `predict` needs, each as "number" or "text"; None if it takes arrays of `shape`."""
        if not (self.tabular and (encoder := self.scorer.encoder)):
            return None
        text = [*encoder.levels, *filter(None, [self.by, self.case_column])]
        return dict.fromkeys(text, "text") | dict.fromkeys(encoder.numeric, "number")

    def outputs(self, inputs: Inputs) -> tuple[Tensor, Tensor]:
        """The (members, outputs, rows) outputs, and the encoded inputs."""
        encoded = [scorer.encode(inputs) for scorer in self.scorers]
        each = [scorer.outputs(own) for scorer, own in zip(self.scorers, encoded, strict=True)]
        return each[0] if len(each) == 1 else torch.cat(each), encoded[0]

    def assess(self, inputs: Inputs, groups: np.ndarray | None = None, margins: Tensor | None = None) -> Any:
        """The `Intervals` or `ClassSets` of a dataset's inputs. `margins` stand in for the rules' own."""
        outputs, encoded = self.outputs(inputs)
        draws: Any = self.draws(inputs)
        if margins is None:
            margins = self._margins(outputs, encoded, groups, draws)
        if any(isinstance(rule, CrossValidated) for rule in self.rules.values()):
            outputs = outputs.mean(0, keepdim=True)
        if isinstance(self.score, Sets):
            chosen = self.one_copy(outputs, draws)
            return ClassSets(chosen.argmax(0).numpy(), self.score.sets(chosen, margins[0], draws).numpy())
        low, high, scale = self.score.ends(outputs)
        below, above = (margins[:, side, None] * scale + self.slack for side in (0, -1))
        lower, upper = (low - below).amin(0)[0].numpy(), (high + above).amax(0)[0].numpy()
        sign, threshold, scorer = self.risk.sign, self.risk.threshold, self.scorer
        clears = (
            np.zeros(len(lower), bool)
            if threshold is None
            else lower > threshold
            if sign > 0
            else upper < threshold
        )
        facing = ((below if sign > 0 else above) - self.slack).mean(0)[0].expand(len(lower)).numpy()
        concerns = None
        if scorer.guard and scorer.encoder:
            concerns = scorer.guard.concerns(cast(Features, inputs), scorer.encoder, encoded)
        return Intervals((low / 2 + high / 2).mean(0)[0].numpy(), lower, upper, facing, clears, concerns)

    def draws(self, inputs: Inputs) -> Any:
        return _RowDraws.of(inputs, self.seed) if isinstance(self.score, Sets) else None

    @staticmethod
    def one_copy(outputs: Tensor, draws: _RowDraws) -> Tensor:
        """(K, rows): the guarantee is for one augmentation of each row, drawn at random."""
        if len(outputs) == 1:
            return outputs[0]
        return outputs[(draws.values % len(outputs)).astype(int), :, np.arange(outputs.shape[2])].T

    def _margins(self, outputs: Tensor, encoded: Tensor, groups: np.ndarray | None, draws: Any) -> Tensor:
        if self.by is None:
            return self.rules[""].margins(outputs, encoded, self.score, self.risk, draws)
        assert groups is not None
        found = []
        for name, rows in pd.Series(groups).groupby(groups).indices.items():
            rule = self.rules.get(str(name)) or Fixed.infinite()
            found.append(
                (
                    rows,
                    rule.margins(
                        outputs[..., rows], encoded[rows], self.score, self.risk, draws and draws[rows]
                    ),
                )
            )
        shape = np.max([(1, 1), *(own.shape[:2] for _, own in found)], axis=0)
        margins = outputs.new_full((*shape, outputs.shape[2]), math.inf)
        for rows, own in found:
            margins[..., rows] = own
        return margins

    def predict(self, rows: Any) -> pd.DataFrame:
        """Predict for a DataFrame with the model's `columns`, or an array or tensor of (n, *shape) inputs.

        Returns `id` and `predicted`; then `lower`, `upper` and, with a threshold, `decision`; or `set` and `size`.
        """
        if isinstance(rows, pd.DataFrame) and self.tabular:
            rows = Table.from_frame(rows, Path("The table"))
        inputs, ids = self._of_table(rows) if isinstance(rows, Table) else self._of_array(rows)
        if not len(inputs):
            raise InputError("There is no row to predict for.")
        groups = group_labels(rows, self.by, self.exact) if self.by else None
        self._warn_of_strangers(inputs, groups)
        found = self.assess(inputs, groups)
        if isinstance(found, ClassSets):
            return pd.DataFrame({"id": ids, **found.columns(self.classes or [])})
        frame = pd.DataFrame(
            {"id": ids, "predicted": found.predicted, "lower": found.lower, "upper": found.upper}
        )
        if self.risk.threshold is None:
            return frame
        skipped = pd.Series(found.clears & ~found.doubted)
        if self.case_column:
            skipped = skipped.groupby(codes_of(folded(rows.text(self.case_column)))).transform("all")
        return frame.assign(decision=np.where(skipped, "skip", "measure"))

    def _warn_of_strangers(self, inputs: Inputs, groups: np.ndarray | None) -> None:
        counts = {}
        if isinstance(inputs, Features) and (encoder := self.scorer.encoder):
            for name, numbers in zip(encoder.numeric, inputs.numbers.T, strict=True):
                counts[f"'{name}' is blank, and taken for its median"] = np.isnan(numbers).sum()
            for (name, levels), cells in zip(encoder.levels.items(), inputs.categories.T, strict=True):
                counts[f"'{name}' has a value that training never saw"] = (
                    ~pd.Index(cells).isin(["", *levels])
                ).sum()
        if groups is not None:
            counts[f"'{self.by}' has a value that never calibrated, so the margin is infinite"] = (
                ~pd.Index(groups).isin(self.rules)
            ).sum()
        if found := [
            f"{what} ({count:,} of {len(inputs):,} rows)" for what, count in counts.items() if count
        ]:
            log.warning(
                "warning: %s. The guarantee is for rows like those that calibrated.", listed(found, 5, "; ")
            )

    def _of_table(self, table: Table) -> tuple[Inputs, np.ndarray]:
        encoder = self.scorer.encoder
        if self.columns is None or encoder is None:
            raise InputError(f"This model takes an array whose rows have shape {self.shape}, not a table.")
        if absent := [f"'{name}'" for name in self.columns if not table.has(name)]:
            raise InputError(
                f"{table.path} lacks columns that the model needs: {listed(absent, 10)}. Add them."
            )
        features = Features.read(table, encoder.numeric, list(encoder.levels), True, self.exact)
        has_ids = self.id_column and table.has(self.id_column)
        return features, table.text(self.id_column) if self.id_column and has_ids else table.lines

    def _of_array(self, array: Any) -> tuple[Inputs, np.ndarray]:
        if self.tabular:
            raise InputError(
                f"This model takes a table with the columns {listed(list(self.columns or ()), 10)}."
            )
        inputs = as_inputs(array, "The input") if self.scorer.encoder else as_network_inputs(array)
        shape = shape_of(inputs)
        if shape != self.shape and not (
            isinstance(self.scorer.model, Given) and shape[-1:] == self.shape[-1:]
        ):
            hint = " Images that were bytes (uint8) must be so again, to be scaled alike." * (
                len(self.shape) == 3
            )
            raise InputError(f"Each input must have shape {self.shape}, as in training; got {shape}.{hint}")
        return inputs, np.arange(len(inputs))

    def save(self, folder: str | Path) -> None:
        """Write a folder that `riskfit.load` opens. It holds no pickle and no row's identifier."""
        from riskfit.models.saving import save

        save(self, Path(folder))


def as_network_inputs(array: Any) -> Tensor:
    inputs = as_inputs(array, "The input")
    return as_floats(inputs.numbers, "The input") if isinstance(inputs, Features) else inputs


def shape_of(inputs: Inputs) -> tuple[int, ...]:
    return inputs.numbers.shape[1:] if isinstance(inputs, Features) else tuple(inputs.shape[1:])


def group_labels(table: Table, column: str, exact: Sequence[str]) -> np.ndarray:
    """A column's cells as names of groups. 1.0 is 1."""
    return np.array([cell.removesuffix(".0") for cell in compared(table, column, exact)], object)
