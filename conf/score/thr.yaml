# @package method.score
_target_: riskfit.conformal.scores.Thr
