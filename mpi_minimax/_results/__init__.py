"""The result file, whose format is in docs/results.md."""
