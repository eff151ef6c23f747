"""PyTorch modules as problems. Only `mpi_minimax.torch` imports these, as PyTorch is an extra."""
