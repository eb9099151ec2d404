# @package _global_
# Gamma passing rates, and the column rules of a QA log.
task:
  _target_: riskfit.clinic.task.QA

threshold: 95
