checkpoint:
  _target_: pytorch_lightning.callbacks.ModelCheckpoint
  monitor: null  # null keeps the latest file, val_loss the best. The run's model is that of the last epoch
  save_last: true
  save_on_train_epoch_end: true  # a run resumes exactly only from the end of an epoch
  dirpath: null  # null: checkpoints/ in the run's folder
