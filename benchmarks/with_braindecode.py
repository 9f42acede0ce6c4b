"""Run by chambon.py among the peers: braindecode's Chambon 2018 network, set up as in its tutorial.

That is: a 30 Hz low-pass, each window standardised, sequences of three with the middle one
scored, class weights, Adam at 0.001 and batches of 32. Prints one JSON line after each pass. The
clock includes imports and loading, and stops while the test nights are read and scored.
"""

import time

began = time.perf_counter()

import json  # noqa: E402
import sys  # noqa: E402
from pathlib import Path  # noqa: E402

import mne  # noqa: E402
import numpy as np  # noqa: E402
import torch  # noqa: E402
from braindecode.models import SleepStagerChambon2018  # noqa: E402
from braindecode.modules import TimeDistributed  # noqa: E402
from sklearn.metrics import f1_score  # noqa: E402
from torch import nn  # noqa: E402

CODES = {f"Sleep stage {name}": code for code, name in enumerate("W123R")}


def load(folder: str) -> tuple[torch.Tensor, torch.Tensor]:
    signals = []
    stages = []
    for path in sorted(Path(folder).glob("*-PSG.edf")):
        raw = mne.io.read_raw_edf(path, preload=True, verbose="error").filter(
            None, 30, verbose="error"
        )
        x = raw.get_data().reshape(len(raw.ch_names), -1, 3000).transpose(1, 0, 2)
        signals.append(
            ((x - x.mean(-1, keepdims=True)) / x.std(-1, keepdims=True).clip(1e-9)).astype(
                np.float32
            )
        )
        notes = mne.read_annotations(path.with_name(path.name.replace("E0-PSG", "EC-Hypnogram")))
        stages.append(
            np.repeat(
                [CODES.get(d, -1) for d in notes.description], (notes.duration // 30).astype(int)
            )
        )
    return torch.tensor(np.concatenate(signals)), torch.tensor(np.concatenate(stages))


def around(x: torch.Tensor, middles: torch.Tensor) -> torch.Tensor:
    return x[(middles[:, None] + torch.arange(-1, 2)).clamp(0, len(x) - 1)]


train = sys.argv[1]
test = sys.argv[2]
seed = int(sys.argv[3])
passes = int(sys.argv[4])
torch.set_num_threads(1)
torch.manual_seed(seed)
x, y = load(train)
features = SleepStagerChambon2018(
    n_chans=x.size(1), sfreq=100, n_outputs=5, n_times=3000, return_feats=True
)
model = nn.Sequential(
    TimeDistributed(features),
    nn.Flatten(),
    nn.Dropout(0.5),
    nn.Linear(3 * features.len_last_layer, 5),
)
optimiser = torch.optim.Adam(model.parameters(), 1e-3)
weights = (y >= 0).sum() / (5 * y[y >= 0].bincount())
spent = time.perf_counter() - began
test_x, test_y = load(test)
for _ in range(passes):
    began = time.perf_counter()
    middles = torch.arange(1, len(x) - 1, 3)
    for batch in middles[torch.randperm(len(middles))].split(32):
        optimiser.zero_grad()
        nn.functional.cross_entropy(
            model.train()(around(x, batch)), y[batch], weights, ignore_index=-1
        ).backward()
        optimiser.step()
    spent += time.perf_counter() - began
    with torch.no_grad():
        encoded = torch.cat([model.eval()[0](part[None])[0] for part in test_x.split(64)])
        predicted = model[1:](around(encoded, torch.arange(len(encoded)))).argmax(1)
    score = f1_score(test_y[test_y >= 0], predicted[test_y >= 0], average="macro")
    print(json.dumps({"seconds": spent, "macro_f1": 100 * score}), flush=True)
