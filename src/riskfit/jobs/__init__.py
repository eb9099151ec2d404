"""Around a pipeline: the Hydra command line, run folders, sweeps, launchers and MLflow."""
