"""The result file, whose format is in docs/reference/result-file.md."""
