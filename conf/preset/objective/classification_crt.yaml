# @package _global_
method:
  score: {_target_: riskfit.conformal.scores.Thr}
  objective: {_target_: riskfit.training.set_objectives.SetRiskTraining}
