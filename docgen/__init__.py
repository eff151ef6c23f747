"""Writes the manual's reference pages and the spec's JSON Schema from the package itself."""
