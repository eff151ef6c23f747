"""Notes on columns that would give a useless model without any error. They change no number."""
