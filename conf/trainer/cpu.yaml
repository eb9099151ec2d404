_target_: riskfit.training.trainer.Trainer
device: cpu
threads: 1  # another count changes the rounding, and so the trained network; null: every core it may use
memory_mb: 256

# For Lightning's Trainer; add any other of its arguments with +.
devices: 1
precision: null
max_epochs: null  # stop here, and keep the schedule of `epochs`
gradient_clip_val: null
