"""PyTorch modules as problems. PyTorch is an extra, so a run imports only `frozen` by itself."""
