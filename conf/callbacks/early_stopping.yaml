early_stopping:
  _target_: pytorch_lightning.callbacks.EarlyStopping
  monitor: val_loss  # on rows held out of the training rows
  patience: 10
