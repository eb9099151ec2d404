defaults: [cpu, _self_]

device: cuda
memory_mb: 4096
