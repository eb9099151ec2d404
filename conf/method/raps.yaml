# @package _global_
defaults:
  - /family/sets
  - override /score: raps
