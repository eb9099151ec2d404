# @package _global_
# The budget of the other set methods.
epochs: 30
batch_size: 200

method:
  score: {_target_: riskfit.conformal.scores.Thr}
  objective:
    _target_: riskfit.training.set_objectives.SetRiskTraining
    temperature: 1
    neighbours: 10
  partition: {share: 0.3}
  penalty: 3
  rows_per_epoch: null
