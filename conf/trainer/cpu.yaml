_target_: riskfit.training.trainer.Trainer
device: cpu
threads: null
memory_mb: 256
