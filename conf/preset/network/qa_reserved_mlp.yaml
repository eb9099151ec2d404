# @package _global_
method:
  network: {units: 16, layers: 1}
