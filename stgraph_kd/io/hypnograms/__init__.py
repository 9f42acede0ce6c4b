"""Readers for files of sleep stages, each of which gives a `Hypnogram`."""
