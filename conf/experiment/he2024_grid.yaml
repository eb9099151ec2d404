# @package _global_
# The 54-point search that chose the network of He et al. 2024. Run it with -m, and compare tuning_mse.
defaults:
  - override /split: pooled
  - override /method: base

members: 1
optimized_metric: tuning_mse

hydra:
  sweeper:
    params:
      method.network.units: 50,100,200
      method.network.activation: relu,sigmoid
      epochs: 500,1000,1500
      method.optimizer.lr: 0.1,0.01,0.001
