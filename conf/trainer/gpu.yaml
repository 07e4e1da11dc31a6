accelerator: gpu
workers: 4
