"""What one training is made of, and its loss on one batch."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor, nn

from stgraph_kd.data import Sequences
from stgraph_kd.data.batches import View, Window, draw_windows, drop_channels
from stgraph_kd.data.prepare import PreparedNight
from stgraph_kd.io.positions import channel_distances
from stgraph_kd.losses import stage_loss
from stgraph_kd.models import Network, Output
from stgraph_kd.training.methods import active_terms
from stgraph_kd.training.terms import TERMS, TITLES, Knobs, Meeting

# Macro-F1 counts the rare stages as much as the common ones.
STAGE_WEIGHTS = (1.0, 1.6, 1.0, 1.5, 1.1)
_STEPS_IN_A_PASS = 36
_SMALLEST_STEP = 256
_SHORTEST_SEQUENCE = 64
_FEWEST_STEPS = 500
_MOST_EPOCHS_SEEN = 5_000_000
# Where the teacher stands in for a scorer, bolder answers teach better.
_SHARPNESS = 2.0


@dataclass(frozen=True)
class Pace:
    sequence: int
    batch: int
    steps: int
    passes: int

    @classmethod
    def of(cls, networks: Sequence[Network], epochs: int, passes: int | None) -> "Pace":
        """Small cohorts get smaller steps, so that they get enough; large ones, fewer passes."""
        most = min(network.step_epochs for network in networks)
        step = min(max(epochs // _STEPS_IN_A_PASS, _SMALLEST_STEP), most)
        sequence = min(max(step // 8, _SHORTEST_SEQUENCE), *(n.spec.sequence for n in networks))
        batch = max(2, step // sequence)
        steps = -(-epochs // (batch * sequence))
        usual = min(networks[0].PASSES, max(4, _MOST_EPOCHS_SEEN // epochs))
        return cls(sequence, batch, steps, passes or max(usual, _FEWEST_STEPS // steps))


def _select(batch: Sequences, columns: Tensor) -> Sequences:
    return batch._replace(
        x=batch.x[:, :, columns], mask=batch.mask[:, :, columns], montage=batch.montage[:, columns]
    )


@dataclass
class Lesson:
    """A student, and perhaps a teacher. A teacher's own training has it as the student."""

    student: Network
    teacher: Network | None
    knobs: Knobs
    labelled: Sequence[PreparedNight]
    unlabelled: Sequence[PreparedNight] = ()
    #: The nights whose differences the augmentation imitates. By default, the labelled.
    variety: Sequence[PreparedNight] = ()
    teacher_learns: bool = False
    paper: bool = False
    channel_dropout: float = 0.0
    #: What the teacher reads in training, if not its own view.
    teacher_view: View | None = None
    device: torch.device = field(default_factory=lambda: torch.device("cpu"))

    def __post_init__(self) -> None:
        student = self.student
        teacher = self.teacher
        self.networks = [student, teacher] if teacher else [student]
        self.regressor: nn.Module = nn.Identity()
        self.shared = None
        self._night_offsets: dict[View, Tensor] = {}
        if teacher and teacher.spec.channels != student.spec.channels:
            columns = [teacher.spec.channels.index(name) for name in student.spec.channels]
            self.shared = torch.tensor(columns, device=self.device)
        self.cost = torch.from_numpy(channel_distances(student.spec.channels)).to(self.device)
        self.stage_weights = None if self.paper else torch.tensor(STAGE_WEIGHTS, device=self.device)
        self.augmented = not self.paper and all(network.AUGMENTED for network in self.networks)
        self.teacher_scores = bool(self.unlabelled) and not (self.teacher_learns or self.paper)
        for network in self.networks:
            network.to(self.device).eval()
        if teacher and self.knobs.get("hint"):
            with torch.no_grad():
                window = [Window(self.labelled[0], 0, 1)]
                ours, theirs = (
                    n(n.view.gather(window).to(self.device)).epochs.size(-1) for n in self.networks
                )
            self.regressor = nn.Linear(ours, theirs).to(self.device)

    @property
    def epochs(self) -> int:
        return sum(map(len, [*self.labelled, *self.unlabelled]))

    def draw(self, pace: Pace, rng: np.random.Generator) -> list[Window]:
        # However few the labelled nights, they fill at least a quarter of each batch.
        share = min(sum(map(len, self.unlabelled)) / self.epochs, 0.75)
        free = min(int(share * pace.batch + rng.random()), pace.batch - 1)
        windows = draw_windows(self.labelled, pace.batch - free, pace.sequence, rng)
        return windows + (draw_windows(self.unlabelled, free, pace.sequence, rng) if free else [])

    def _gather(self, network: Network, view: View, windows: list[Window]) -> Sequences:
        batch = view.gather(windows).to(self.device)
        if not self.augmented:
            return batch
        x = batch.x
        if network.front.has_features:
            if view not in self._night_offsets:
                offsets = view.night_offsets(self.variety or self.labelled)
                self._night_offsets[view] = offsets.to(self.device)
            offsets = self._night_offsets[view]
            shift = torch.tensordot(torch.randn(len(x), len(offsets), device=x.device), offsets, 1)
            x += shift[:, None, :, None] if x.dim() == 5 else shift[:, None]
        spread = network.scaler.statistics(batch.montage[0])[1]
        return batch._replace(x=network.front.augment(x, spread))

    def _batches(self, windows: list[Window]) -> tuple[Sequences, Sequences]:
        """The teacher's and the student's. Where they read one front, the disturbance is one.

        A teacher that scores unlabelled nights reads them undisturbed.
        """
        first = self.teacher or self.student
        view = self.teacher_view or first.view
        theirs = (
            view.gather(windows).to(self.device)
            if self.teacher_scores
            else self._gather(first, view, windows)
        )
        if self.teacher_scores or view.front != self.student.view.front:
            ours = self._gather(self.student, self.student.view, windows)
        else:
            ours = theirs if self.shared is None else _select(theirs, self.shared)
        if self.channel_dropout:
            ours = ours._replace(mask=drop_channels(ours.mask, self.channel_dropout))
        return theirs, ours._replace(y=ours.y.where(ours.mask.any(-1), -1))

    def _own_terms(self, output: Output, batch: Sequences, prefix: str) -> dict[str, Tensor]:
        terms = {f"{prefix}stage": stage_loss(output.logits, batch.y, self.stage_weights)}
        return terms if output.penalty is None else terms | {f"{prefix}penalty": output.penalty}

    def terms(self, windows: list[Window], progress: float) -> dict[str, Tensor]:
        """Each term without its weight. One backward pass of `total` serves both networks."""
        theirs, ours = self._batches(windows)
        student = self.student(ours)
        terms = self._own_terms(student, ours, "")
        if self.teacher is None:
            return terms
        with torch.set_grad_enabled(self.teacher_learns):
            teacher = self.teacher(theirs)
        if self.teacher_learns:
            terms |= self._own_terms(teacher, theirs, "teacher_")
        if self.teacher_scores:
            teacher = teacher._replace(logits=_SHARPNESS * teacher.logits)
        meeting = Meeting(
            teacher,
            student,
            theirs,
            ours,
            self.shared,
            self.cost,
            self.regressor,
            self.knobs,
            not self.paper,
            progress,
        )
        return terms | {
            TITLES.get(name, name): TERMS[name](meeting) for name in active_terms(self.knobs)
        }

    def total(self, terms: dict[str, Tensor]) -> Tensor:
        weights = {TITLES.get(name, name): weight for name, weight in self.knobs.items()}
        return torch.stack([weights.get(name, 1.0) * value for name, value in terms.items()]).sum()
