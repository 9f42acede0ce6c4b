"""Exports a causal student as C99 for a microcontroller."""
