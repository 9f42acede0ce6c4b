import pytest

from stgraph_kd.io.channels import parse_channel


@pytest.mark.parametrize(
    ("label", "name"),
    [
        ("EEG FPZ-CZ", "Fpz-Cz"), ("C4A1", "C4-M1"), ("EEG T3-REF", "T7"), ("PSG_O2", "O2"),
        ("EOG Left Horiz", "E1"), ("EOG(R)", "E2"), ("EOG ROC-A1", "E2-M1"), ("F3_F4", "F3-F4"),
        ("EMG Chin1-Chin2", "Chin"), ("EEG C3-LER", "C3-LER"), ("C3-M2 (Imp)", "C3-M2 (Imp)"),
    ],
)  # fmt: skip
def test_spellings(label, name):
    assert parse_channel(label).name == name
