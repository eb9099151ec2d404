"""Conformal maths on anyone's tensors or arrays."""

from riskfit.conformal.ambiguity import ECDF, ApproximateECDF, Exact, MonteCarlo, Voted, draw_labels
from riskfit.conformal.classes import from_counts, from_logits, from_rankings
from riskfit.conformal.conftr import ConfTrLoss
from riskfit.conformal.scores import APS, RAPS, Thr
from riskfit.conformal.sets import SetPredictor, calibrate_sets, class_scores
from riskfit.conformal.smooth import CheapQuantile, SmoothAPS, SmoothThr, SortingQuantile
from riskfit.conformal.sorting import soft_permutation

__all__ = [
    "APS",
    "ECDF",
    "RAPS",
    "ApproximateECDF",
    "CheapQuantile",
    "ConfTrLoss",
    "Exact",
    "MonteCarlo",
    "SetPredictor",
    "SmoothAPS",
    "SmoothThr",
    "SortingQuantile",
    "Thr",
    "Voted",
    "calibrate_sets",
    "class_scores",
    "draw_labels",
    "from_counts",
    "from_logits",
    "from_rankings",
    "soft_permutation",
]
