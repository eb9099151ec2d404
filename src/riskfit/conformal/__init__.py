"""Conformal maths on anyone's tensors or arrays."""

from riskfit.conformal.ambiguity import ECDF, ApproximateECDF, Exact, MonteCarlo, Voted, draw_labels
from riskfit.conformal.classes import from_counts, from_logits, from_rankings
from riskfit.conformal.conftr import ConfTrLoss
from riskfit.conformal.cross import cross_bound, cross_interval, cross_p_values
from riskfit.conformal.grid import risk_threshold, skipped_threshold
from riskfit.conformal.intervals import (
    asymmetric_cqr_margins,
    cqr_interval,
    cqr_margin,
    split_interval,
    split_margin,
)
from riskfit.conformal.levels import Guarantee, allowed_misses, conformal_rank, failing_needed
from riskfit.conformal.options import Options
from riskfit.conformal.rank import conformal_quantile, group_thresholds, step_threshold
from riskfit.conformal.risk import false_negative_cutoff, false_negatives, risk_margin, severity, skips
from riskfit.conformal.scores import APS, RAPS, SAPS, Thr, TopK
from riskfit.conformal.sets import SetPredictor, calibrate_sets, class_scores
from riskfit.conformal.shift import (
    adaptive_bound,
    adaptive_thresholds,
    effective_size,
    label_shift_weights,
    shift_weights,
)
from riskfit.conformal.smooth import (
    CheapQuantile,
    SmoothAPS,
    SmoothThr,
    SortingQuantile,
    smooth_step_threshold,
)
from riskfit.conformal.sorting import soft_permutation

__all__ = [
    "APS",
    "ECDF",
    "RAPS",
    "SAPS",
    "ApproximateECDF",
    "CheapQuantile",
    "ConfTrLoss",
    "Exact",
    "Guarantee",
    "MonteCarlo",
    "Options",
    "SetPredictor",
    "SmoothAPS",
    "SmoothThr",
    "SortingQuantile",
    "Thr",
    "TopK",
    "Voted",
    "adaptive_bound",
    "adaptive_thresholds",
    "allowed_misses",
    "asymmetric_cqr_margins",
    "calibrate_sets",
    "class_scores",
    "conformal_quantile",
    "conformal_rank",
    "cqr_interval",
    "cqr_margin",
    "cross_bound",
    "cross_interval",
    "cross_p_values",
    "draw_labels",
    "effective_size",
    "failing_needed",
    "false_negative_cutoff",
    "false_negatives",
    "from_counts",
    "from_logits",
    "from_rankings",
    "group_thresholds",
    "label_shift_weights",
    "risk_margin",
    "risk_threshold",
    "severity",
    "shift_weights",
    "skipped_threshold",
    "skips",
    "smooth_step_threshold",
    "soft_permutation",
    "split_interval",
    "split_margin",
    "step_threshold",
]
