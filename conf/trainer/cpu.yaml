_target_: riskfit.training.trainer.Trainer
device: cpu
threads: 1  # another count changes the rounding, and so the trained network; null: every core it may use
memory_mb: 256
