"""Compiled inner loops. Each takes a rank's whole block of agents, and none links MPI."""
