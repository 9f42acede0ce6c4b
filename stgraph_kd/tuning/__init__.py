"""Optuna studies of the loss weights: of a sleep experiment, or of a user's own PyG models."""
