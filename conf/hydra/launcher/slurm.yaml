# One job array, one device a job. docs/sweeps.md says how to adapt this to a site.
defaults: [submitit_slurm, _self_]

partition: null  # null: the cluster's default
account: null
timeout_min: 60  # for one job; keep it well above the warning that comes two minutes before the end
cpus_per_task: 1
mem_gb: 4
gpus_per_node: null  # null: one with trainer=gpu, unless gres or gpus_per_task asks for it
setup: null  # shell lines to run first, such as [module load cuda]
stderr_to_stdout: true
