# @package _global_
# Ordinary training, with the sets made afterwards.
defaults: [sets, _self_]

method:
  objective:
    _target_: riskfit.training.set_objectives.CrossEntropy
