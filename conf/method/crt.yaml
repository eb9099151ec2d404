# @package _global_
# Conformal risk training (after Yeh et al. 2025), then calibration on rows that it never saw.
defaults:
  - /family/reserved
  - _self_
  - optional /preset/objective: ${task}_crt
  - override /learner: network

method:
  objective:
    _target_: riskfit.training.objectives.ConformalRiskTraining
    neighbours: 4  # the scores that share the margin's gradient
    temperature: 0.3  # the softness of the decision
    anchor: 1  # the weight of the plain loss
  controls: any
