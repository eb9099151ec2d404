# @package _global_
# Risk control on failing rows that nothing else has seen. `riskfit fit` uses this method.
defaults:
  - /family/reserved
