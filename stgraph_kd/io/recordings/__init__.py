"""Readers that open files of signals or features as a `Recording`, and read them as epochs."""
