from gpus import cpu_work_leaves_cuda_alone  # noqa: F401
