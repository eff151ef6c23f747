"""The graph, its mixing matrix W, and multiplication by W across ranks."""
