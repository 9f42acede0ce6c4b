"""braindecode's DeepSleepNet and U-Sleep as teachers of our student. Needs braindecode.

python examples/braindecode_teachers.py DATA OUT [PASSES]
"""

import sys
from pathlib import Path

from braindecode.models import DeepSleepNet, USleep

from stgraph_kd import Adapter, train
from stgraph_kd.report.summary import summary

CHANNELS = ["F3-M2", "C3-M2", "E1-M2"]
SIZES = {"n_chans": len(CHANNELS), "n_outputs": 5, "n_times": 3000, "sfreq": 100}

TEACHERS = {
    # It takes single epochs, and its two CNNs give [epoch, filter, channel, time].
    "deepsleepnet": Adapter(
        DeepSleepNet,
        SIZES,
        channel_layers=("cnn1", "cnn2"),
        channel_axis=2,
        epoch_layer="features_extractor",
    ),
    # It gives [sequence, stage, epoch]. It mixes its channels at once, so it has no graph to teach.
    "usleep": Adapter(USleep, SIZES, takes="sequences", stage_axis=1),
}

data, out, *passes = sys.argv[1:]
for name, teacher in TEACHERS.items():
    results = train(
        data,
        Path(out, name),
        channels=CHANNELS,
        teacher_adapter=teacher,
        passes=int(passes[0]) if passes else None,
    )
    print(summary(results))
