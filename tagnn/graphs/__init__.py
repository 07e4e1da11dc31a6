"""Neighbour search and the sample builder: NumPy and Numba, with no torch and no Spark."""
