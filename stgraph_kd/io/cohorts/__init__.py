"""Folders and manifests, read as the nights of a `Cohort` and their subjects."""
