"""Which of a recording's channels an exported student asks for."""

from collections.abc import Sequence

from stgraph_kd.errors import InputError, listing
from stgraph_kd.io.channel_choice import available_channels, eeg_by_preference
from stgraph_kd.io.channels import expand_channels, split_request
from stgraph_kd.io.montage import Montage, name_in_own_file
from stgraph_kd.staging.card import ModelCard


class ChannelRequests:
    """A student's channels together with the user's `channels`, which are checked against them."""

    def __init__(self, card: ModelCard, model_name: str, channels: Sequence[str]) -> None:
        self._card = card
        requests = expand_channels(channels)
        self._user_requests = {split_request(request)[0]: request for request in requests}
        unknown = self._user_requests.keys() - set(card.channels)
        if card.any_eeg and len(self._user_requests) > 1:
            raise InputError(
                f"{model_name} reads one EEG channel, and not {listing(self._user_requests)}."
            )
        if unknown and not (card.any_montage or card.any_eeg):
            raise InputError(
                f"{model_name} reads {listing(card.channels)}, and not {listing(unknown)}. "
                "For a student that takes other channels, train with --channel-dropout 0.5."
            )

    @property
    def is_eeg_unnamed(self) -> bool:
        """Whether the student takes any one EEG channel, and the user has named none."""
        return self._card.any_eeg and not self._user_requests

    def for_recording(self, montage: Montage, notes: list[str]) -> list[str]:
        """Return which channels to read from a recording, each spelt as `--channels` takes it.

        If the model makes do without some of its channels, a warning is appended to `notes`.
        """
        card = self._card
        if (card.any_montage or card.any_eeg) and self._user_requests:
            return list(self._user_requests.values())
        if card.any_eeg:
            return eeg_by_preference(montage)[:1]
        wanted = [
            self._user_requests.get(name) or _default_request(name, request, montage)
            for name, request in zip(card.channels, card.requests, strict=True)
        ]
        if not card.any_montage:
            return wanted
        chosen = available_channels(montage, wanted)
        if not chosen:
            return wanted
        missing = [request for request in wanted if not montage.find(request)]
        if missing:
            notes.append(
                f"{montage.name} lacks {listing(missing)}; it is staged from {listing(chosen)}."
            )
        return chosen


def _default_request(name: str, as_in_training: str, montage: Montage) -> str:
    """Return the `--channels` entry that finds the student's channel `name` in a recording.

    The name itself is preferred. Otherwise a name that ends in "(file N)" is asked for without that
    ending, and any other name as training asked for it.
    """
    if montage.find(name):
        return name
    return as_in_training if name_in_own_file(name) == name else f"{name}={name_in_own_file(name)}"
