"""Pseudo-labels from external teachers: read from their files, or computed by YASA."""
