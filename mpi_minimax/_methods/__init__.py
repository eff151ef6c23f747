"""A method is a gradient estimator and a decentralized strategy."""
