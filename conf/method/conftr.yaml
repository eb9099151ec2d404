# @package _global_
# Conformal training (Stutz et al. 2022), then calibration with any `score`.
defaults:
  - /family/sets
  - /quantile: sorting
  - /smooth_score: thr
  - _self_

method:
  objective:
    _target_: riskfit.training.set_objectives.ConformalTraining
    alpha: ${alpha}
    temperature: 1
    size_weight: 0.5
    free_size: 0  # kappa: 1 leaves single classes free
    class_loss: true
    class_weights: []  # as in [{classes: [Shirt], weight: 5}]
    penalties: []  # as in [{truth: [Coat], included: [Shirt], weight: 1}]
    per_class: ${method.per_class}  # a threshold for each class in training too
    cross_entropy: 4  # the weight of that loss. Without it, training on little data is erratic
