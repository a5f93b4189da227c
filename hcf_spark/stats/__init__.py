"""Shared statistical routines on NumPy arrays."""
