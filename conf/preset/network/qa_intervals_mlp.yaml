# @package _global_
method:
  network: {units: 100, layers: 1, activation: sigmoid}
