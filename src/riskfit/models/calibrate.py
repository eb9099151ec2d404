"""A predictor from a network that was trained elsewhere."""

import copy
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import nn

from riskfit import conformal
from riskfit.conformal.arrays import as_floats
from riskfit.conformal.classes import as_labels, as_plausibilities
from riskfit.conformal.scores import Score
from riskfit.data.dataset import Dataset
from riskfit.data.splits import Fold
from riskfit.errors import InputError
from riskfit.models.calibrators import Calibrator
from riskfit.models.certificate import Certificate
from riskfit.models.fitted import Link, Networks
from riskfit.models.predictor import Predictor, as_network_inputs
from riskfit.models.risks import FalseNegatives, Risk
from riskfit.models.scorer import Scorer
from riskfit.models.scores import Interval, Sets
from riskfit.models.trained import Trained


def calibrate(
    network: nn.Module,
    inputs: Any,
    targets: Any,
    risk: Risk,
    score: Score | None = None,
    factory: Callable[[], nn.Module] | None = None,
) -> Predictor:
    """Calibrate a trained network on rows that its training never saw, not even for a margin or for stopping.

    Args:
        network: gives (n,) predictions, (n, 2) quantiles or, with a `score`, (n, K) logits. It is copied.
        inputs: (n, ...), as the network takes them; but images of bytes are scaled to [-1, 1], channels first.
        targets: (n,) numbers or classes; (n, K) plausibilities; or (n, K) 0/1 labels for `FalseNegatives`.
        risk: what to bound, from `riskfit.models.risks`.
        score: for sets, one of `riskfit.conformal`'s, such as `Thr()`.
        factory: for `save`, where the network's class needs arguments: an importable class or function that makes
            an untrained network, with its plain arguments bound by name, as in `partial(Net, width=8)`.

    >>> from riskfit.models.risks import Miscoverage
    >>> import torch
    >>> inputs = torch.randn(99, 3)
    >>> predictor = calibrate(nn.Linear(3, 1), inputs, inputs.sum(1), Miscoverage(alpha=0.1))
    >>> list(predictor.predict(inputs[:2]))
    ['id', 'predicted', 'lower', 'upper']
    """
    given, values = as_network_inputs(inputs), as_floats(targets, "targets").detach().cpu().double()
    if values.ndim not in (1, 2) or len(values) != len(given) or not len(given):
        raise InputError(
            f"Give one target for each of the {len(given)} inputs; got shape {tuple(values.shape)}."
        )
    if not values.isfinite().all():
        raise InputError("The targets hold NaN or infinity. Leave those rows out.")
    multilabel = isinstance(risk, FalseNegatives)
    score = score or (conformal.Thr() if multilabel else None)
    if risk.of_skips and (score or risk.threshold is None):
        raise InputError("A risk of skips needs a threshold, and a network that predicts a number.")
    link: Link = "sigmoid" if multilabel else "softmax" if score else "identity"
    # Of one of riskfit's LightningModules, keep the forward pass and not the trainer that it holds.
    inner, shift, stretch = getattr(network, "forward_parts", (network, 0, 1))
    scorer = Scorer(None, Networks([copy.deepcopy(inner).cpu()], link, factory), shift, stretch)
    try:
        outputs = scorer.outputs(given[:2]).shape[1]
    except (RuntimeError, IndexError, AttributeError) as error:
        raise InputError(
            f"The network fails on inputs of shape {tuple(given.shape[1:])}: {str(error).rstrip('.')}. It must "
            "return one tensor, and is given floats: for tokens, call `.long()` in it."
        ) from error
    fields: dict[str, Any] = {"targets": values.reshape(len(values), -1).squeeze(1).numpy()}
    if score:
        checked = (
            values
            if multilabel
            else as_plausibilities(values, (len(values), outputs))
            if values.ndim == 2
            else as_labels(values, len(values), outputs)
        )
        fields = {"targets": checked.numpy(), "classes": [str(k) for k in range(outputs)]}
    elif outputs > 2 or (outputs == 2 and set(values.unique().tolist()) <= {0, 1}):
        raise InputError(
            f"The network has {outputs} outputs. For sets of classes, give a score, such as conformal.Thr()."
        )
    elif risk.threshold is not None:
        fields["excess"] = risk.excess(values).reshape(len(values), -1).amax(1).numpy()
    dataset, rows = Dataset(title="The calibration set", inputs=given, **fields), np.arange(len(values))
    rule = (
        Sets(score=score, ambiguity=conformal.Exact(), per_class=False, multilabel=multilabel)
        if score
        else Interval()
    )
    predictor = Predictor(
        [scorer], rule, risk, {}, Certificate.void(risk, ""), tuple(given.shape[1:]), classes=dataset.classes
    )
    return Calibrator().calibrate(Trained(dataset, [Fold(rows[:0], calibration=rows)], predictor))
