"""Nobody is on both sides of a split, however their nights are named, placed or copied."""

import json
import shutil
import unicodedata
import warnings
from contextlib import suppress

import edfio
import mne
import numpy as np
import pytest

import stgraph_kd
from stgraph_kd import InputError, InputWarning, evaluate, inspect, study, train
from stgraph_kd.experiment.trainers import SleepTrainerFactory
from stgraph_kd.io import find_nights
from stgraph_kd.sleep import STAGES
from tests.conftest import CHANNELS
from tests.io.files import write_edf
from tests.test_training import seen

pytestmark = [
    pytest.mark.usefixtures("no_report"),
    pytest.mark.filterwarnings("ignore:.*stands for one person"),
]
TINY = {"passes": 1, "teacher_width": 4, "student_width": 2}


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


def people(data, **options):
    return [source.subject for source in find_nights(data, **options)]


def manifest(path, *rows):
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return path


@pytest.mark.slow
def test_a_run_keeps_its_split_when_its_nights_are_named_through_another_folder(tmp_path):
    sites = [
        write_nights(tmp_path / "data/site-a", *(f"p{n:02d}" for n in range(5))),
        write_nights(tmp_path / "data/site-b", *(f"p{n:02d}" for n in range(5, 12)), seed=1),
    ]
    first = study(sites, tmp_path / "run", trials=1, workers=1, **TINY)
    fresh = train(tmp_path / "data", tmp_path / "fresh", **TINY)
    again = study(tmp_path / "data", tmp_path / "run", trials=2, workers=1, **TINY)
    assert again["split"] == first["split"] != fresh["split"]
    assert seen(tmp_path / "run/before_refit") == {
        *first["split"]["train"],
        *first["split"]["validation"],
    }


@pytest.mark.parametrize(
    "stems",
    [
        ("first/p07_night1", "second/p07_night2"),
        ("first/p01", "second/p01"),
        ("p01_placebo", "p01_drug"),
        ("anna_placebo", "anna_drug", "ben_drug"),
        ("placebo-P7", "drug-p007"),
        ("P01Pre", "P01Post", "P02Pre"),
        ("0412 baseline", "0412 recovery", "0413 baseline"),
        ("ab12drug", "ab12placebo", "cd34drug"),
        ("anna_2021-03-01", "anna_2021-04-09", "ben_2021-03-02"),
        ("p01", "p01 (2)"),
        ("s1_p01", "s2_p01"),
        ("p01/x17", "p01/y58", "p02/z99"),
        ("anna/x17", "anna/y58", "ben/z99", "carl/k3"),
    ],
)
def test_files_that_may_be_one_persons_stop_the_command(tmp_path, stems):
    write_nights(tmp_path, *stems)
    folders = sorted({(tmp_path / stem).parent for stem in stems})
    for data in (tmp_path, folders):
        with pytest.raises(InputError, match=r"may be one person's.*subject_pattern"):
            inspect(data)
    assert len(set(people(tmp_path, subject_pattern="(.+/.+)"))) == len(stems)


@pytest.mark.parametrize(
    "stems",
    [
        ("anna", "ben", "carl"),
        ("p01_placebo", "p02_drug", "p03_placebo"),
        ("control_01", "control_02", "patient_03"),
        ("site-a/p01", "site-a/p02", "site-b/p03", "site-c/p04"),
        ("bern/bern_001", "bern/bern_002", "oslo/oslo_101", "oslo/oslo_102"),
        ("ins1", "ins2", "nfle1", "nfle2"),
        ("night1", "night2", "night3"),
        ("anna_psg", "ben_psg", "carl_raw"),
    ],
)
def test_files_that_are_plainly_different_people_stand_for_them(tmp_path, stems):
    assert len(set(people(write_nights(tmp_path, *stems)))) == len(stems)


def test_a_public_cohorts_names_say_who_is_who_wherever_the_files_lie(tmp_path):
    stems = "SC4001E0", "SC4002E0", "SC4011E0", "shhs1-200001", "shhs2-200001"
    expected = ["SC00", "SC00", "SC01", "shhs-200001", "shhs-200001"]
    assert people(write_nights(tmp_path / "data", *stems)) == expected
    listed = manifest(tmp_path / "m.csv", ["recording"], *([f"data/{s}.npz"] for s in stems))
    assert people(listed) == expected
    assert len(set(people(listed, subject_pattern="(.+)"))) == 3


@pytest.mark.parametrize("heading", ["subject", "patient_id", "Participant No."])
def test_spellings_of_a_name_are_one_person(tmp_path, heading):
    forms = [unicodedata.normalize(form, "José") for form in ("NFC", "NFD")]
    names = ["anna", "Anna ", "007", "7", "7.0", *forms, "P-01", "p1", "p10", "1-11", "11-1"]
    write_nights(tmp_path, *range(len(names)))
    rows = ([f"{number}.npz", name] for number, name in enumerate(names))
    found = people(manifest(tmp_path / "m.csv", ["recording", heading], *rows))
    assert [found.index(name) for name in found] == [0, 0, 2, 2, 2, 5, 5, 7, 7, 9, 10, 11]


def test_a_pattern_never_parts_what_a_manifest_has_joined(tmp_path):
    write_nights(tmp_path, "x", "y")
    listed = manifest(tmp_path / "m.csv", ["file", "subject"], ["x.npz", "anna"], ["y.npz", "anna"])
    assert len(set(people(listed, subject_pattern="(.+)"))) == 1


@pytest.mark.parametrize("name", ["a_raw.fif", "sub-1_task-sleep_eeg.fif"])
def test_the_parts_of_a_split_fif_are_one_night(tmp_path, name):
    info = mne.create_info(["C3", "C4"], 500, "eeg")
    raw = mne.io.RawArray(np.random.default_rng(0).normal(0, 2e-5, (2, 600_000)), info, verbose=0)
    naming = "bids" if name.startswith("sub") else "neuromag"
    parts = raw.save(tmp_path / name, split_size="3MB", split_naming=naming, verbose="error")
    (source,) = find_nights(tmp_path)
    assert len(parts) > 1 and source.open().epoch_count == 40


def test_unlabelled_nights_of_those_held_out_are_not_trained_on(tmp_path):
    names = [f"p{number:02d}" for number in range(6)]
    write_nights(tmp_path, *range(6))
    rows = ([f"{number}.npz", name] for number, name in enumerate(names))
    listed = manifest(tmp_path / "m.csv", ["recording", "subject"], *rows)
    second = write_nights(tmp_path / "second", *(f"{n.upper()}_night2" for n in names), seed=1)
    results = train(listed, tmp_path / "run", unlabelled=second, **TINY)
    assert results["data"]["unlabelled_nights"] == len(results["split"]["train"]) == 4

    visits = [
        write_nights(tmp_path / f"v{v}", *(f"shhs{v}-20000{n}" for n in range(6)), seed=v)
        for v in (1, 2)
    ]
    results = train(visits[0], tmp_path / "shhs", unlabelled=visits[1], **TINY)
    assert results["data"]["unlabelled_nights"] == 4


def test_a_run_hands_on_its_pattern_and_its_split(tmp_path):
    names = ["ab", "cd", "ef", "gh", "ij", "kl", "mn", "op"]
    first = write_nights(tmp_path / "first", *(f"{name}Q1" for name in names))
    second = write_nights(tmp_path / "second", *(f"{name}W2" for name in names), seed=1)
    split = train(first, tmp_path / "run", subject_pattern="^([a-z]+)", **TINY)["split"]
    assert evaluate(tmp_path / "run", second)["split"]["test"] == split["test"]
    assert (
        train(second, tmp_path / "next", init=tmp_path / "run", seed=3, passes=1)["split"] == split
    )
    third = write_nights(tmp_path / "third", *(f"{name}Z3" for name in names), seed=2)
    assert evaluate(tmp_path / "next", third)["split"]["test"] == split["test"]


def test_a_namesake_of_an_earlier_runs_file_must_be_settled(tmp_path):
    train(
        write_nights(tmp_path / "a", *(f"p0{n}_night1" for n in range(4))), tmp_path / "run", **TINY
    )
    later = write_nights(tmp_path / "b", *(f"p0{n}_night2" for n in range(6)), seed=1)
    with pytest.raises(InputError, match="of the earlier run may be one person"):
        evaluate(tmp_path / "run", later)
    assert len(evaluate(tmp_path / "run", later, subject_pattern="^(p..)")["left_out"]) == 3


def relabelled(source, target):
    edf = edfio.read_edf(source)
    edf.signals[0].label = "EEG F3-A2"
    edf.write(target.with_suffix(".edf"))


def annotated(source, target):
    edf = edfio.read_edf(source)
    edf.set_annotations([edfio.EdfAnnotation(5, None, "Lights off")])
    edf.write(target.with_suffix(".edf"))


def through_mne(suffix, change=lambda raw: raw):
    def copy(source, target):
        raw = change(mne.io.read_raw_edf(source, preload=True, verbose="error"))
        write = raw.save if suffix == ".fif" else raw.export
        write(target.with_suffix(suffix), verbose="error")

    return copy


COPIES = {
    "relabelled": relabelled,
    "annotated": annotated,
    "edf": through_mne(".edf"),
    "fif": through_mne(".fif"),
    "brainvision": through_mne(".vhdr"),
    "resampled": through_mne(".fif", lambda raw: raw.resample(128, verbose="error")),
    "reordered": through_mne(".edf", lambda raw: raw.reorder_channels(raw.ch_names[::-1])),
    "amplified": through_mne(".fif", lambda raw: raw.apply_function(lambda x: -2 * x)),
}


@pytest.mark.parametrize("how", COPIES)
def test_a_copy_is_known_by_its_signal(run, cohort, strangers, tmp_path, how):
    trained_on = json.loads((run / "results.json").read_text())["split"]["train"][0]
    for source, name in (
        (cohort / f"{trained_on}.edf", "zoe"),
        (strangers / "sim1-001.edf", "yan"),
    ):
        COPIES[how](source, tmp_path / name)
        shutil.copy(source.with_suffix(".txt"), tmp_path / f"{name}.txt")
    assert evaluate(run, tmp_path, tmp_path / "scores")["split"]["test"] == ["yan"]
    found = inspect([cohort, tmp_path])
    assert len(found.nights) == 7 and sum("is a copy of" in doubt for doubt in found.doubts) == 1


def test_a_part_of_a_night_and_rounded_features_are_copies(cohort, tmp_path):
    raw = mne.io.read_raw_edf(cohort / "sim0-001.edf", verbose="error").crop(600, 3000)
    raw.set_annotations(mne.Annotations([0], [2400], "N2")).save(tmp_path / "zoe.fif", verbose=0)
    found = inspect([tmp_path / "zoe.fif", cohort])
    assert [night["hours"] for night in found.nights] == ["1.0"] * 6
    arrays = dict(np.load(write_night(tmp_path / "f/anna.npz", 0, epochs=200)))
    np.savez(tmp_path / "f/ben.npz", **arrays | {"features": arrays["features"].astype("f2")})
    assert len(inspect(tmp_path / "f").nights) == 1


def test_nights_of_the_same_tones_and_one_shared_test_signal_are_no_copies(tmp_path):
    stages = np.random.default_rng(0).choice(STAGES, 60).tolist()
    test_signal = np.random.default_rng(99).normal(0, 20, 180_000)
    for number in range(5):
        edf = edfio.read_edf(path := write_edf(tmp_path / f"p{number}.edf", ["C3", "C4"], stages))
        for signal in edf.signals:
            noise = np.random.default_rng(number).normal(0, 0.3, len(signal.data))
            signal.update_data(signal.data + noise)
        edf.append_signals(edfio.EdfSignal(test_signal, 100, label="ECG"))
        edf.write(tmp_path / "new.edf")
        (tmp_path / "new.edf").replace(path).with_suffix(".txt").write_text("\n".join(stages))
    assert len(inspect(tmp_path).nights) == 5


@pytest.mark.parametrize(
    "head",
    ["Stage,Confidence", "stage,p_W,p_N1,p_N2,p_N3,p_REM", "stage,WAKE,N1,N2,N3,REM", "predicted"],
)
def test_a_models_stages_are_never_tested_against(tmp_path, head):
    write_edf(tmp_path / "a.edf")
    rows = [stage + ",0.2" * head.count(",") for stage in (*STAGES, "N2")]
    (tmp_path / "a.csv").write_text("\n".join([head, *rows]))
    assert "only a model's stages" in str(inspect(tmp_path))
    with pytest.raises(InputError, match="a model's stages"):
        train(tmp_path, tmp_path / "run")
    listed = manifest(tmp_path / "m.csv", ["file", "labels", "split"], ["a.edf", "a.csv", "train"])
    assert inspect(listed).nights[0]["hypnogram"] == "a.csv"


@pytest.mark.parametrize("ending", [".csv", ".predicted.edf"])
def test_our_own_stages_are_no_labels_even_renamed_in_a_manifest(run, strangers, tmp_path, ending):
    stgraph_kd.stage(run, night := strangers / "sim1-001.edf", tmp_path, edf=True)
    labels = (tmp_path / f"sim1-001{ending}").rename(tmp_path / f"scored{ending[-4:]}")
    with pytest.raises(InputError, match="a model's stages"):
        evaluate(run, manifest(tmp_path / "m.csv", ["file", "labels"], [night, labels]))


def test_a_manifests_split_is_repeated_and_cannot_part_a_person(tmp_path):
    write_nights(tmp_path, *range(8))
    parts = ["Test", "test", "val", "train", "", "", "", ""]

    def listed(parts, subjects="abcdefgh"):
        rows = ([f"{n}.npz", subjects[n], part] for n, part in enumerate(parts))
        return manifest(tmp_path / "m.csv", ["recording", "subject", "split"], *rows)

    split = train(listed(parts), tmp_path / "run", **TINY)["split"]
    assert split == {"train": list("defgh"), "validation": ["c"], "test": ["a", "b"]}
    with pytest.raises(InputError, match="Give a person one split"):
        train(listed(parts, "abcAefgh"), tmp_path / "parted", **TINY)
    with pytest.raises(InputError, match="would test c, whom the earlier run has seen"):
        train(listed(["", "", "test", ""]), tmp_path / "next", init=tmp_path / "run")
    options = {"methods": ["scratch"], "seeds": 1, "folds": 3, "workers": 1, **TINY}
    folds = stgraph_kd.compare(listed(["train"] * 2 + [""] * 6), tmp_path / "folds", **options)[
        "folds"
    ]
    assert all({"a", "b"} <= set(fold["train"]) for fold in folds)
    assert sorted(name for fold in folds for name in fold["test"]) == list("cdefgh")


class World:
    """People whose nights are spelt, placed and copied at random. It knows whose each file is."""

    NAMINGS = (
        lambda person, night: f"p{person:02d}_night{night}",
        lambda person, night: f"P{person}-{['baseline', 'drug', 'placebo'][night]}",
        lambda person, night: f"SC4{person:02d}{night}E0",
        lambda person, night: f"shhs{night + 1}-2000{person:02d}",
        lambda person, night: f"subject_{person}_2021-03-0{night + 1}",
    )

    def __init__(self, root, rng):
        self.root, self.rng, self.owner = root, rng, {}
        naming = self.NAMINGS[rng.integers(len(self.NAMINGS))]
        self.is_listed = rng.random(3) < 0.4
        rows = [[] for _ in range(3)]
        for person in range(1, rng.integers(7, 11)):
            for night in range(rng.integers(1, 4)):
                folder = rng.integers(3) if night else 0
                path = write_night(
                    root / f"site{folder}/{naming(person, night)}.npz", [person, night]
                )
                rows[folder].append(self._add(path, person))
                # A nameless copy can be known only by an original that the first run gets.
                if folder == 0 and rng.random() < 0.3:
                    arrays = dict(np.load(path))
                    arrays["features"] = arrays["features"].round(4)
                    copy = root / f"site{(folder := rng.integers(3))}/{'x' * len(self.owner)}.npz"
                    copy.parent.mkdir(exist_ok=True)
                    np.savez(copy, **arrays)
                    rows[folder].append([self._add(copy, person)[0], copy.stem])
        self.folders = [root / f"site{n}" for n in range(3) if rows[n]]
        for number, listed in enumerate(rows):
            if listed and self.is_listed[number]:
                manifest(root / f"site{number}/manifest.csv", ["file", "patient_id"], *listed)

    def _add(self, path, person):
        self.owner[path.stem] = person
        return [path.name, self.rng.choice([f"P{person:03d}", f"p-{person}", f"p{person:02d} "])]

    def some_folders(self):
        return [
            self.folders[n]
            for n in self.rng.permutation(len(self.folders))[: self.rng.integers(1, 4)]
        ]


@pytest.mark.parametrize(
    "seed", [0, 1, *(pytest.param(n, marks=pytest.mark.slow) for n in range(2, 20))]
)
def test_no_chain_of_commands_tests_anyone_whom_the_weights_have_seen(tmp_path, monkeypatch, seed):
    world, used = World(tmp_path, rng := np.random.default_rng(seed)), set()
    build = SleepTrainerFactory.build_trainer

    def watched(trainers, job, teacher):
        """What training really reads, apart from all that the run says of itself."""
        trainer = build(trainers, job, teacher)
        batches = trainer.task.training
        nights = *batches.labelled, *batches.unlabelled, *trainer.task.validation
        used.update(world.owner[night.source.name] for night in nights)
        return trainer

    monkeypatch.setattr(SleepTrainerFactory, "build_trainer", watched)
    earlier, tested = None, 0
    for step in range(4):
        out = tmp_path / f"run{step}"
        data = world.some_folders() if earlier else [world.folders[0], *world.some_folders()]
        options = {"seed": int(rng.integers(99)), "passes": 1}
        if step and rng.random() < 0.5:
            options["unlabelled"] = world.some_folders()
        options |= {rng.choice(["teacher", "init"]): earlier} if earlier else TINY
        # A user who is stopped settles it as the message says.
        for pattern in (None, r"(?i)^((?:p|subject_)\d+|.+)"):
            try:
                with warnings.catch_warnings(action="ignore", category=InputWarning):
                    train(data, out, subject_pattern=pattern, **options)
            except InputError as error:
                if "may be one person" not in str(error):
                    break
            else:
                nights = np.load(out / "predictions.npz")["nights"]
                assert used.isdisjoint(world.owner[night] for night in nights)
                earlier, tested = out, tested + 1
                break
    assert tested
    with suppress(InputError), warnings.catch_warnings(action="ignore", category=InputWarning):
        evaluate(earlier, world.some_folders(), tmp_path / "scores")
        nights = np.load(tmp_path / "scores/predictions.npz")["nights"]
        assert used.isdisjoint(world.owner[night] for night in nights)


def test_pure_tones_in_another_order_are_no_copies(tmp_path):
    for number in range(12):
        stages = np.repeat(np.random.default_rng(number).choice(STAGES, 30), 4).tolist()
        path = write_edf(tmp_path / f"p{number}.edf", stages=stages)
        path.with_suffix(".txt").write_text("\n".join(stages))
    assert len(inspect(tmp_path).nights) == 12
