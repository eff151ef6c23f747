"""`privacy: differential`: each site releases two noisy sums, and the run sees nothing else."""
