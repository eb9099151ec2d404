checkpoint:
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  monitor: null  # null keeps the latest; val_loss the best
  save_last: true
  dirpath: null  # null: checkpoints/ in the run's folder
