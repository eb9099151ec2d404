# @package _global_
method:
  network: {batch_norm: true, shared: true}
