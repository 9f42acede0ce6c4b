"""Distil a stock PyG model on mne.Epochs: python distil_pyg_model.py OUT. Simulated trials."""

import sys

import mne
import numpy as np
from torch_geometric.data import Batch
from torch_geometric.nn import GraphSAGE

from stgraph_kd import tune_models
from stgraph_kd.data import epochs_to_graphs
from stgraph_kd.distill import GraphClassifier, run_model

# Imagining one hand weakens the mu rhythm over the other hemisphere.
rng = np.random.default_rng(0)
hand = rng.integers(2, size=600)
channels = ["F3", "F4", "C3", "Cz", "C4", "P3", "Pz", "P4"]
mu = rng.lognormal(0, 0.3, (600, 8, 1)) * np.sin(2 * np.pi * 10 * np.arange(200) / 100)
mu[np.arange(600), np.where(hand, 2, 4)] *= 0.4
volts = 1e-5 * (mu + rng.normal(0, 0.5, mu.shape))
epochs = mne.EpochsArray(volts, mne.create_info(channels, 100, "eeg"), verbose="error")

graphs = epochs_to_graphs(epochs, hand, neighbours=3)
train, validation, test = graphs[:400], graphs[400:500], graphs[500:]  # With people, split by them.
teacher = GraphClassifier(GraphSAGE(-1, 64, num_layers=2), classes=2)
student = GraphClassifier(GraphSAGE(-1, 8, num_layers=2), classes=2)
tuned = tune_models(teacher, student, train, validation, sys.argv[1], trials=6)

batch = Batch.from_data_list(test)
right = run_model(tuned.student, batch).logits.argmax(1) == batch.y
print(f"test accuracy {right.float().mean():.0%} with {tuned.weights}")
print(f"The graphs are in: tensorboard --logdir {sys.argv[1]}/tensorboard")
