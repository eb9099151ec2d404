# Search the swept keys for the best optimized_metric. See docs/sweeps.md.
_target_: riskfit.jobs.search.Search

n_trials: 20
n_jobs: null  # trials at once. null: 1 without a launcher, joblib's workers, or 8 on Slurm
direction: null  # maximize or minimize. null: as the metric's name implies
sampler:
  _target_: optuna.samplers.TPESampler
  seed: 0
params: null  # ranges may be given here, as in `method.penalty: interval(1, 30)`
