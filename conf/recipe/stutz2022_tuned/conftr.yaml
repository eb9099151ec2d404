# @package _global_
# The last ten epochs are conformal. On held-out images that did better than conformal training from the start.
epochs: 10
method:
  pretraining:
    _target_: riskfit.training.network.Pretraining
    epochs: 270
    batch_size: 500
    lr: 0.01
  optimizer: {lr: 0.0005}
  objective:
    quantile: {dispersion: 1}
    temperature: 1
    size_weight: 0.5
    free_size: 0
    cross_entropy: 4
