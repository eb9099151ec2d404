# @package _global_
defaults:
  - /family/cross_entropy
  - /score: thr
