import warnings
from contextlib import suppress

import numpy as np
import pytest

from stgraph_kd import InputError, InputWarning, evaluate, train
from stgraph_kd.experiment.trainers import SleepTrainerFactory
from stgraph_kd.runs import Run
from tests.helpers.nights import (
    edit_night,
    write_features,
    write_manifest,
    write_night,
    write_nights,
)
from tests.helpers.training import ONE_PASS, QUICK, TINY, seen_subjects


@pytest.mark.filterwarnings("ignore:The spatial term is dropped")
def test_after_a_refit_nobody_validates_whom_the_weights_were_trained_on(features, tmp_path):
    options = {"method": "scratch", **ONE_PASS}
    first = train(features, tmp_path / "run", refit=True, **options)["split"]
    write_features(features, subjects=1, seed=1, prefix="new")
    second = train(features, tmp_path / "next", init=tmp_path / "run", **options)["split"]
    assert second["validation"] == first["validation"]


@pytest.mark.parametrize("option", ["teacher", "init"])
def test_inherited_weights_keep_their_subjects_out_of_the_test_even_renamed(
    features, tmp_path, option
):
    earlier = train(features, tmp_path / "a", **QUICK)["split"]
    for path in list(features.iterdir()):
        edit_night(path.rename(path.with_name(f"x{path.name}")), subject=lambda name: f"x{name}")
    later = train(
        features,
        tmp_path / "b",
        seed=5,
        test_share=0.5,
        passes=1,
        report=False,
        **{option: tmp_path / "a"},
    )
    assert later["split"] == {part: [f"x{name}" for name in earlier[part]] for part in earlier}
    assert later["teacher"]["parameters"] == Run(tmp_path / "a").results["teacher"]["parameters"]
    assert not (tmp_path / "b/tensorboard/teacher").exists() or option == "init"
    assert seen_subjects(tmp_path / "b") == {f"x{name}" for name in seen_subjects(tmp_path / "a")}


@pytest.mark.filterwarnings("ignore:.*stands for one person")
def test_a_run_hands_on_its_pattern_and_its_split(tmp_path):
    names = ["ab", "cd", "ef", "gh", "ij", "kl", "mn", "op"]
    first = write_nights(tmp_path / "first", *(f"{name}Q1" for name in names))
    second = write_nights(tmp_path / "second", *(f"{name}W2" for name in names), seed=1)
    split = train(first, tmp_path / "run", subject_pattern="^([a-z]+)", **TINY)["split"]
    assert evaluate(tmp_path / "run", second, report=False)["split"]["test"] == split["test"]
    later = train(second, tmp_path / "next", init=tmp_path / "run", seed=3, passes=1, report=False)
    assert later["split"] == split
    third = write_nights(tmp_path / "third", *(f"{name}Z3" for name in names), seed=2)
    assert evaluate(tmp_path / "next", third, report=False)["split"]["test"] == split["test"]


@pytest.mark.filterwarnings("ignore:.*stands for one person")
def test_a_namesake_of_an_earlier_runs_file_must_be_settled(tmp_path):
    train(
        write_nights(tmp_path / "a", *(f"p0{n}_night1" for n in range(4))), tmp_path / "run", **TINY
    )
    later = write_nights(tmp_path / "b", *(f"p0{n}_night2" for n in range(6)), seed=1)
    with pytest.raises(InputError, match="of the earlier run may be one person"):
        evaluate(tmp_path / "run", later)
    settled = evaluate(tmp_path / "run", later, subject_pattern="^(p..)", report=False)
    assert len(settled["left_out"]) == 3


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
                rows[folder].append(self.add(path, person))
                # A nameless copy can be known only by an original that the first run gets.
                if folder == 0 and rng.random() < 0.3:
                    arrays = dict(np.load(path))
                    arrays["features"] = arrays["features"].round(4)
                    copy = root / f"site{(folder := rng.integers(3))}/{'x' * len(self.owner)}.npz"
                    copy.parent.mkdir(exist_ok=True)
                    np.savez(copy, **arrays)
                    rows[folder].append([self.add(copy, person)[0], copy.stem])
        self.folders = [root / f"site{n}" for n in range(3) if rows[n]]
        for number, listed in enumerate(rows):
            if listed and self.is_listed[number]:
                write_manifest(root / f"site{number}/manifest.csv", ["file", "patient_id"], *listed)

    def add(self, path, person):
        self.owner[path.stem] = person
        return [path.name, self.rng.choice([f"P{person:03d}", f"p-{person}", f"p{person:02d} "])]

    def some_folders(self):
        return [
            self.folders[n]
            for n in self.rng.permutation(len(self.folders))[: self.rng.integers(1, 4)]
        ]


@pytest.mark.filterwarnings("ignore:.*stands for one person")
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
        options = {"seed": int(rng.integers(99)), "passes": 1, "report": False}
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
        evaluate(earlier, world.some_folders(), tmp_path / "scores", report=False)
        nights = np.load(tmp_path / "scores/predictions.npz")["nights"]
        assert used.isdisjoint(world.owner[night] for night in nights)
