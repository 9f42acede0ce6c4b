"""Hyperparameter search with Optuna: one study, for sleep experiments and for a user's models."""
