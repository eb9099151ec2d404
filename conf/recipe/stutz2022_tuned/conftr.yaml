# @package _global_
method:
  objective:
    quantile: {dispersion: 1}
    temperature: 1
    size_weight: 0.5
    free_size: 0
    cross_entropy: 4
