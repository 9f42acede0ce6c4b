"""Nights of features in `.npz` files, which are quick to write and to train on."""

import numpy as np

from stgraph_kd.sleep import STAGES

CHANNELS = ("F3-M2", "C3-M2", "O1-M2", "E1-M2")


def write_features(folder, subjects=6, epochs=100, channels=CHANNELS, seed=0, prefix="s"):
    """Feature nights in which one noisy feature stands for each stage."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(subjects):
        rng = np.random.default_rng([seed, number])
        stages = np.repeat(rng.permutation(epochs // 5) % 5, 5)
        features = 3 * np.eye(5)[stages][:, None] + rng.normal(size=(epochs, len(channels), 5))
        names = np.array(STAGES)[stages]
        np.savez(
            folder / f"{prefix}{number}.npz",
            features=features,
            channels=channels,
            stages=names,
            subject=f"{prefix}{number}",
        )
    return folder


def edit_night(path, **changes):
    arrays = dict(np.load(path))
    np.savez(path, **arrays | {name: change(arrays[name]) for name, change in changes.items()})


def write_night(path, seed, subject=None, epochs=60):
    path.parent.mkdir(parents=True, exist_ok=True)
    rng = np.random.default_rng(seed)
    stages = np.arange(epochs) // 3 % 5
    features = 3 * np.eye(5)[stages][:, None] + rng.normal(size=(epochs, 3, 5))
    named = {"subject": subject} if subject else {}
    np.savez(
        path, features=features, channels=CHANNELS[:3], stages=np.array(STAGES)[stages], **named
    )
    return path


def write_nights(folder, *stems, seed=0):
    for number, stem in enumerate(stems):
        write_night(folder / f"{stem}.npz", [seed, number])
    return folder


def write_manifest(path, *rows):
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return path
