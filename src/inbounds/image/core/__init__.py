"""What every codec shares: batches, their scheduling, and the readers that kernels use."""
