# @package _global_
# Stutz et al., "Learning Optimal Conformal Classifiers" (ICLR 2022), on Fashion-MNIST.
# These are the cross-entropy baseline's values. ConfTr's are in recipe/stutz2022/.
defaults:
  - override /method: conftr
  - override /dataset: fashion_mnist
  - override /split: pooled
  - override /optimizer: sgd

alpha: 0.01
epochs: 150
batch_size: 100
members: 10

split:
  test_share: 0.66666667  # 5,000 calibrate and 10,000 test
  repeats: 10

method:
  rate_drops: [0.4, 0.6, 0.8]
