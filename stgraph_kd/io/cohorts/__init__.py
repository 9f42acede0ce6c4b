"""Find the nights in folders and manifests, open them as a `Cohort`, and name their subjects."""
