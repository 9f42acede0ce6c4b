"""What `train`, `tune` and `compare` share: the setup, the training jobs, and their results."""
