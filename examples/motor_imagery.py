"""From MNE's motor imagery files to a student of eight electrodes: python motor_imagery.py OUT."""

import sys

import mne
from torch_geometric.data import Batch

from stgraph_kd import export_model, tune_models
from stgraph_kd.data import CorruptChannels, PickChannels, epochs_to_graphs
from stgraph_kd.models import SignalGCN

MOTOR = ["FC3", "FC4", "C3", "Cz", "C4", "CP3", "CP4", "Pz"]


def trials_of(people: range) -> list:
    graphs = []
    for person in people:
        for path in mne.datasets.eegbci.load_data(person, runs=[4, 8, 12], update_path=False):
            raw = mne.io.read_raw_edf(path, preload=True, verbose="error").resample(80)
            events, _ = mne.events_from_annotations(raw, {"T1": 1, "T2": 2}, verbose="error")
            names = {"left": 1, "right": 2}
            epochs = mne.Epochs(raw, events, names, 0, 3 - 1 / 80, None, verbose="error")
            graphs += epochs_to_graphs(epochs, features="signals", neighbours=8, subject=person)
    return graphs


train, validation, test = map(trials_of, (range(1, 25), range(25, 31), range(31, 41)))
teacher = SignalGCN(out_channels=2, sfreq=80)
student = SignalGCN(out_channels=2, sfreq=80, hidden_channels=6)
options = {"student_channels": MOTOR, "transform": CorruptChannels(), "trials": 5}
tuned = tune_models(teacher, student, train, validation, sys.argv[1], **options)

test = [PickChannels(MOTOR)(graph) for graph in test]
batch = Batch.from_data_list(test)
for name, model in (("taught", tuned.student), ("alone", tuned.alone)):
    print(f"{name}: {(model(batch).logits.argmax(1) == batch.y).float().mean():.0%} on new people")
print(export_model(tuned.student, test[0], f"{sys.argv[1]}/student.onnx"))
