"""Limits on the size of input, which are checked before memory is spent."""

from pathlib import Path

from stgraph_kd.errors import InputError, as_input_error

MAX_DAYS = 7
MAX_SECONDS = MAX_DAYS * 86_400
MAX_STORED_SIGNALS = 512
MAX_CHANNELS = 256
MAX_NIGHT_BYTES = 8 * 2**30
MAX_TABLE_BYTES = 32 * 2**20
MIN_SFREQ = 40.0
MAX_SFREQ = 50_000.0


def check_duration(name: object, seconds: float) -> None:
    if not seconds <= MAX_SECONDS:  # NaN is refused too.
        raise InputError(
            f"{name} spans {seconds / 86_400:.3g} days, and the limit is {MAX_DAYS}. "
            "Split it, or check whether it is damaged."
        )


def check_size(name: object, channels: int, values: float) -> None:
    """Refuse too many channels, or more float32 `values` in all than a night may take."""
    if channels > MAX_CHANNELS:
        raise InputError(
            f"{name} has {channels} channels, and the limit is {MAX_CHANNELS}. "
            "Name those that you need with --channels."
        )
    if 4 * values > MAX_NIGHT_BYTES:
        raise InputError(
            f"{name} would take {4 * values / 2**30:.0f} GiB of memory, and the limit is "
            f"{MAX_NIGHT_BYTES // 2**30}. Name fewer channels with --channels, or split it."
        )


def read_small_file(path: Path) -> bytes:
    """Return the bytes of a hypnogram, manifest or sidecar, and refuse one that is too large."""
    with as_input_error(path, "a file"):
        if path.stat().st_size > MAX_TABLE_BYTES:
            raise InputError(
                f"{path} is over the limit of {MAX_TABLE_BYTES // 2**20} MiB for labels and "
                "tables. Check that it is the file that you mean."
            )
        return path.read_bytes()
