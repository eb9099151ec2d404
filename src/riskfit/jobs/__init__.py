"""Around a pipeline: the Hydra command line, run folders, sweeps, searches and launchers."""
