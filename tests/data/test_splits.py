import pytest

import stgraph_kd
from stgraph_kd import InputError, study, train
from stgraph_kd.data.splits import split_subjects
from tests.helpers.nights import write_manifest, write_nights
from tests.helpers.training import TINY, seen_subjects


@pytest.mark.parametrize("folds", [1, 4])
def test_splits_keep_subjects_apart_and_cohorts_in_proportion(folds):
    cohorts = {f"{name}{number}": name for name in "ab" for number in range(12)}
    splits = split_subjects(cohorts, seed=1, test_share=0.25, validation_share=0.1, folds=folds)
    for split in splits:
        assert sorted(split.train + split.validation + split.test) == sorted(cohorts)
        assert sorted(subject[0] for subject in split.test) == list("aaabbb")
    assert len({subject for split in splits for subject in split.test}) == 6 * folds


@pytest.mark.filterwarnings("ignore:.*stands for one person")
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
    assert seen_subjects(tmp_path / "run/before_refit") == {
        *first["split"]["train"],
        *first["split"]["validation"],
    }


@pytest.mark.filterwarnings("ignore:.*stands for one person")
def test_unlabelled_nights_of_those_held_out_are_not_trained_on(tmp_path):
    names = [f"p{number:02d}" for number in range(6)]
    write_nights(tmp_path, *range(6))
    rows = ([f"{number}.npz", name] for number, name in enumerate(names))
    listed = write_manifest(tmp_path / "m.csv", ["recording", "subject"], *rows)
    second = write_nights(tmp_path / "second", *(f"{n.upper()}_night2" for n in names), seed=1)
    results = train(listed, tmp_path / "run", unlabelled=second, **TINY)
    assert results["data"]["unlabelled_nights"] == len(results["split"]["train"]) == 4

    visits = [
        write_nights(tmp_path / f"v{v}", *(f"shhs{v}-20000{n}" for n in range(6)), seed=v)
        for v in (1, 2)
    ]
    results = train(visits[0], tmp_path / "shhs", unlabelled=visits[1], **TINY)
    assert results["data"]["unlabelled_nights"] == 4


@pytest.mark.filterwarnings("ignore:.*stands for one person")
def test_a_manifests_split_is_repeated_and_cannot_part_a_person(tmp_path):
    write_nights(tmp_path, *range(8))
    parts = ["Test", "test", "val", "train", "", "", "", ""]

    def listed(parts, subjects="abcdefgh"):
        rows = ([f"{n}.npz", subjects[n], part] for n, part in enumerate(parts))
        return write_manifest(tmp_path / "m.csv", ["recording", "subject", "split"], *rows)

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
