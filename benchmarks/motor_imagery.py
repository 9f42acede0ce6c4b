"""SignalGCN on real motor imagery: .venv-peers/bin/python motor_imagery.py PART

Models are trained on the 60 development people and scored on the 20 held out, on one thread. Each
result is kept, so a part that is stopped goes on. `settings` uses the development people alone.
"""

import json
import logging
import shutil
import sys
import time
from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
import torch
from common import SEEDS, WORK, seconds_of, show
from motor_imagery_data import (
    DEVELOPMENT,
    HELD_OUT,
    MONTAGES,
    SFREQ,
    accuracy,
    batches,
    fit,
    spoil,
    trials,
)
from scipy.stats import mannwhitneyu
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import Tensor, nn
from torch_geometric.data import Data

from stgraph_kd import tune_models
from stgraph_kd.data import Connectivity, CorruptChannels, PickChannels
from stgraph_kd.distill import channel_weights
from stgraph_kd.models import SignalGCN
from stgraph_kd.nn import AdaptiveAdjacency

FOLDER = WORK / "motor-imagery"
#: Each montage's `hidden_channels`, so that eight channels get at most 1,000 parameters.
WIDTHS = {"64": 12, "8 motor": 6}
PEERS = ("EEGNet", "dynamic spatial filtering")
RATES = (5e-3, 1.5e-2)
PASSES = (20, 40)

Figures = dict[str, float]


def kept(name: str, measure: Callable[[], Figures], seed: int = 0) -> Figures:
    path = FOLDER / f"{name}, seed {seed}.json"
    if not path.exists():
        FOLDER.mkdir(parents=True, exist_ok=True)
        torch.manual_seed(seed)
        path.write_text(json.dumps(measure()))
    return json.loads(path.read_text())


def report(name: str, measure: Callable[[int], Figures]) -> Figures:
    """Print each figure over the seeds, and return their means."""
    by_seed = [kept(name, partial(measure, seed), seed) for seed in SEEDS]
    for figure in by_seed[0]:
        show(
            f"{name}: {figure}", [figures[figure] for figures in by_seed], 1 + 2 * ("AUC" in figure)
        )
    return {figure: np.mean([figures[figure] for figures in by_seed]) for figure in by_seed[0]}


def held_out_scores(model: nn.Module, montage: str, seed: int) -> Figures:
    clean = trials(HELD_OUT, montage)
    return {"clean": accuracy(model, clean), "spoilt": accuracy(model, spoil(clean, seed)[0])}


def build_peer(name: str, montage: str) -> nn.Module:
    from motor_imagery_peers import Peer

    return Peer(*trials(DEVELOPMENT[:1], montage)[0].x.shape, dynamic=name != "EEGNet")


def best_settings(name: str, montage: str) -> dict[str, float]:
    """Choose a peer's rate and passes on a quarter of the development people."""
    validation = DEVELOPMENT[::4]
    training = [person for person in DEVELOPMENT if person not in validation]

    def measure(rate: float, passes: int) -> Figures:
        model = build_peer(name, montage)
        fit(model, trials(training, montage), rate=rate, passes=passes)
        return {"clean": accuracy(model, trials(validation, montage))}

    scores = {
        each: kept(f"settings of {name}, {montage}, {each}", partial(measure, *each))["clean"]
        for each in product(RATES, PASSES)
    }
    rate, passes = max(scores, key=scores.__getitem__)
    print(f"{name}, {montage}: rate {rate} and {passes} passes, of {scores}", flush=True)
    return {"rate": rate, "passes": passes}


def settings() -> None:
    for montage, name in product(reversed(WIDTHS), PEERS):
        best_settings(name, montage)


def trained_and_scored(model: nn.Module, montage: str, seed: int, **options: float) -> Figures:
    seconds = fit(model, trials(DEVELOPMENT, montage), **options)
    parameters = sum(parameter.numel() for parameter in model.parameters())
    return held_out_scores(model, montage, seed) | {"seconds": seconds, "parameters": parameters}


@torch.no_grad()
def spoilt_channel_auc(model: SignalGCN, montage: str, seed: int) -> float:
    """How well the weight that others give a channel tells the clean ones from the spoilt."""
    graphs, where = spoil(trials(HELD_OUT, montage), seed)
    weights = torch.cat(
        [
            channel_weights(model(batch), edge_index=batch.edge_index, batch=batch.batch)
            for batch in batches(model, graphs)
        ]
    ).numpy()
    return float(mannwhitneyu(weights[~where], weights[where])[0] / where.sum() / (~where).sum())


def ours(montage: str, seed: int) -> Figures:
    model = SignalGCN(2, SFREQ, WIDTHS[montage])
    figures = trained_and_scored(model, montage, seed)
    return figures | {"AUC of spoilt channels": spoilt_channel_auc(model, montage, seed)}


def peers() -> None:
    def measure(name: str, montage: str, chosen: dict[str, float], seed: int) -> Figures:
        return trained_and_scored(build_peer(name, montage), montage, seed, **chosen)

    for montage in reversed(WIDTHS):
        own = report(f"SignalGCN, {montage}", partial(ours, montage))
        for name in PEERS:
            chosen = best_settings(name, montage)
            theirs = report(f"{name}, {montage}", partial(measure, name, montage, chosen))
            ratio = theirs["seconds"] / own["seconds"]
            each_pass = ratio * 20 / chosen["passes"]
            print(f"SignalGCN trains {ratio:.1f} times as fast, and {each_pass:.1f} for each pass")


def brief() -> None:
    """What a shorter training costs each."""

    def measure(build: Callable[[], nn.Module], options: dict[str, float], seed: int) -> Figures:
        return trained_and_scored(build(), "64", seed, **options | {"passes": 8})

    report("SignalGCN, 64, 8 passes", partial(measure, partial(SignalGCN, 2, SFREQ), {}))
    chosen = best_settings("EEGNet", "64")
    report("EEGNet, 64, 8 passes", partial(measure, partial(build_peer, "EEGNet", "64"), chosen))


class WithoutGraph(SignalGCN):
    """Each channel listens to itself alone."""

    def score_edges(self, x: Tensor, edge_index: Tensor, pos: Tensor, batch: Tensor) -> Tensor:
        return -100.0 * (edge_index[0] != edge_index[1])


class FromNodeFeatures(SignalGCN):
    """GraphSleepNet's score of log band powers, with the same start for self-edges and distance."""

    def __init__(self, *arguments: float) -> None:
        super().__init__(*arguments)
        self.adjacency = AdaptiveAdjacency(6)
        nn.init.zeros_(self.adjacency.weight)

    def score_edges(self, x: Tensor, edge_index: Tensor, pos: Tensor, batch: Tensor) -> Tensor:
        power = torch.fft.rfft(x)[:, 1:].abs().square()
        ends = [round(hertz * x.size(1) / SFREQ) for hertz in (4, 8, 13, 20, 30)]
        bands = torch.stack([band.mean(1) for band in power.tensor_split(ends, 1)], 1)
        source, target = edge_index
        start = 3.0 * (source == target) - 2 * (pos[source] - pos[target]).norm(dim=1)
        return start + 3 * self.adjacency.scores((bands + 1).log(), edge_index)


class Unlearned(SignalGCN):
    """The measured edges with the scores that they start from, and nothing learned."""

    def score_edges(self, x: Tensor, edge_index: Tensor, pos: Tensor, batch: Tensor) -> Tensor:
        return self.edges(x, edge_index, pos, batch).abs() @ self.prior


def ablation() -> None:
    def measure(kind: type[SignalGCN], montage: str, augment: bool, seed: int) -> Figures:
        return trained_and_scored(kind(2, SFREQ, WIDTHS[montage]), montage, seed, augment=augment)

    for montage in reversed(WIDTHS):
        for kind in (WithoutGraph, FromNodeFeatures, Unlearned):
            report(f"{kind.__name__}, {montage}", partial(measure, kind, montage, True))
        report(f"SignalGCN, {montage}", partial(ours, montage))
        report(f"not augmented, {montage}", partial(measure, SignalGCN, montage, False))


def montages() -> None:
    """One model for every montage, against a model for each."""
    whole = trials(DEVELOPMENT)
    by_montage = [trials(DEVELOPMENT, montage) for montage in MONTAGES]

    def own(montage: str, seed: int) -> Figures:
        return trained_and_scored(SignalGCN(2, SFREQ), montage, seed)

    def any_of_these() -> list[Data]:
        choices = torch.randint(len(by_montage), (len(whole),)).tolist()
        return [by_montage[choice][trial] for trial, choice in enumerate(choices)]

    def random_part(graph: Data) -> Data:
        """Four to 64 electrodes, from all over the head or mostly from around one of them."""
        count = int(4 * 16 ** float(torch.rand(())))
        apart = (graph.pos - graph.pos[torch.randint(64, ())]).norm(dim=1)
        chosen = (torch.randint(2, ()) * apart + torch.rand(64)).argsort()[:count]
        return PickChannels([graph.channels[index] for index in chosen])(graph)

    def any_electrodes() -> list[Data]:
        return [graph if torch.rand(()) < 0.2 else random_part(graph) for graph in whole]

    def shared(draw: Callable[[], list[Data]], seed: int) -> Figures:
        model = SignalGCN(2, SFREQ)
        fit(model, draw, passes=40)
        return {montage: accuracy(model, trials(HELD_OUT, montage)) for montage in MONTAGES}

    report("SignalGCN, 64", partial(ours, "64"))
    for montage in list(MONTAGES)[1:]:
        report(f"a model of its own, {montage}", partial(own, montage))
    report("one model, trained on these montages", partial(shared, any_of_these))
    report("one model, trained on random electrodes", partial(shared, any_electrodes))


def term_shares(folder: object, weights: dict) -> Figures:
    """Each weighted term's share of the student's loss, over the second half of the training."""
    events = EventAccumulator(str(folder)).Reload()
    terms = {"stage": "stage", "spatial": "beta", "temporal": "gamma", "logit": "logit"}
    sizes = dict.fromkeys(terms, 0.0)
    for term, weight in terms.items():
        if weights[weight]:
            values = [event.value for event in events.Scalars(f"3. loss/{term}")]
            sizes[term] = weights[weight] * float(np.mean(values[len(values) // 2 :]))
    return {
        f"% of the loss, {term}": 100 * size / sum(sizes.values()) for term, size in sizes.items()
    }


def few_labels() -> None:
    """`tune_models` with its defaults. Of the 12 people with labels, three are for validation."""
    labelled = DEVELOPMENT[::5]
    validation = labelled[::4]
    training = trials([person for person in labelled if person not in validation])
    unlabelled = [graph.clone() for graph in trials([p for p in DEVELOPMENT if p not in labelled])]
    for graph in unlabelled:
        graph.y = None
    motor = MONTAGES["8 motor"]

    def study(seed: int, name: str, teacher: nn.Module | None = None, **options: object) -> object:
        out = FOLDER / f"{name}-{seed}"
        shutil.rmtree(out, ignore_errors=True)
        torch.manual_seed(seed)
        student = SignalGCN(2, SFREQ, WIDTHS["8 motor"])
        return tune_models(
            teacher or SignalGCN(2, SFREQ),
            student,
            training + unlabelled,
            trials(validation),
            out,
            student_channels=motor,
            transform=CorruptChannels(),
            seed=seed,
            pretrained=teacher is not None,
            **options,
        )

    def measure(seed: int) -> Figures:
        tuned = study(seed, "few-labels")
        figures = {"teacher": accuracy(tuned.teacher, trials(HELD_OUT))}
        models = {
            "alone": tuned.alone,
            "alone, its rate tuned": study(seed, "alone", method="scratch", trials=5).student,
            "taught": tuned.student,
        }
        for name, model in models.items():
            scores = held_out_scores(model, "8 motor", seed)
            figures |= {f"{name}, {kind}": score for kind, score in scores.items()}
        for trial in tuned.study.trials[:5]:
            shown = ", ".join(f"{name} {trial.params[name]:g}" for name in ("beta", "gamma"))
            figures[f"validation log loss x 100, {shown}"] = 100 * trial.value
        best = FOLDER / f"few-labels-{seed}/tensorboard/trial-{tuned.study.best_trial.number:02d}"
        return figures | term_shares(best, tuned.weights)

    def terms(seed: int) -> Figures:
        teacher = None
        figures = {}
        for name, beta, gamma in (("logits", 0, 0), ("and temporal", 0, 1), ("and spatial", 1, 1)):
            tuned = study(seed, "terms", teacher, trials=1, beta=beta, gamma=gamma)
            teacher = tuned.teacher
            figures[name] = accuracy(tuned.student, trials(HELD_OUT, "8 motor"))
        return figures

    report("few labels", measure)
    report("few labels, term by term", terms)


def connectivity() -> None:
    """Against mne-connectivity on one person's trials, for all pairs and for near ones."""
    from mne_connectivity import spectral_connectivity_time

    signals = torch.stack([graph.x for graph in trials(HELD_OUT[:1])])
    near = trials(HELD_OUT[:1])[0].edge_index
    edge_sets = {"all pairs": torch.tril_indices(64, 64, -1), "near": near[:, near[0] != near[1]]}

    def race(method: str, edges: Tensor, band: tuple[int, int]) -> str:
        transform = Connectivity(method, SFREQ, bands=[band])

        def ours() -> np.ndarray:
            return np.stack([transform(Data(x, edges)).edge_attr[:, 0] for x in signals])

        began = time.perf_counter()
        theirs = spectral_connectivity_time(
            signals.double().numpy(),
            np.arange(band[0], band[1] + 1),
            "cohy" if method == "corr" else method,
            indices=tuple(edges.numpy()),
            sfreq=SFREQ,
            verbose="error",
        )
        ratio = (time.perf_counter() - began) / seconds_of(ours, 3)
        apart = np.abs(ours() - theirs.get_data().real.mean(-1)).max()
        return f"{ratio:.0f} times as fast, at most {apart:.0e} apart"

    for (name, edges), band in product(edge_sets.items(), [(8, 13), (8, 30)]):
        for method in ("corr", "coh", "plv", "wpli"):
            print(f"{method}, {name}, {band} Hz: {race(method, edges, band)}", flush=True)


if __name__ == "__main__":
    torch.set_num_threads(1)
    logging.getLogger("stgraph_kd").setLevel(logging.WARNING)
    parts = settings, peers, brief, ablation, montages, few_labels, connectivity
    for wanted in sys.argv[1:]:
        {part.__name__.replace("_", "-"): part for part in parts}[wanted]()
