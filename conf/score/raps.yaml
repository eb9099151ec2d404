# @package method.score
defaults: [aps, _self_]

_target_: riskfit.conformal.scores.RAPS
penalty: 0.01  # rho
free_classes: 1  # k_reg
