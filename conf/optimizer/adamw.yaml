# @package method.optimizer
_target_: torch.optim.AdamW
_partial_: true
lr: 0.01
weight_decay: 0.1
fused: true
