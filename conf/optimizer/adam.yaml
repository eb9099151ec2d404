# @package method.optimizer
_target_: torch.optim.Adam
_partial_: true
lr: 0.01
weight_decay: 0
fused: true
