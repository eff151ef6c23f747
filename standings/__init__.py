"""Writes docs/explanations/standings.md and its figures. Run `make standings`."""
