"""From results to figures, tables and scores. Nothing here needs MPI."""
