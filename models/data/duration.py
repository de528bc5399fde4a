"""Choose the default window: about a third of a second, or less if the files are short."""

import math
from collections import defaultdict
from statistics import median_low

from models.data.recording import Recording
from models.data.sizes import MAX_WINDOW, MIN_WINDOW, PAPER_WINDOW
from models.data.splits import MIN_WINDOWS_TO_CUT
from models.errors import InputError

SECONDS = 1 / 3  # three turns of a 10 Hz shaft, and a resolution of 3 Hz in the envelope spectrum
TURNS = 3  # a slower shaft gets a longer window, to hold this many turns
WINDOW_WITHOUT_RATE = 4096
MANY_FILES = 10  # a class with this many files can be learnt even from one window per file
# The windows per file that a class with only 1 or 2 files needs, to validate and test as well.
WINDOWS_NEEDED = {1: MIN_WINDOWS_TO_CUT, 2: 2}
# The share of a short file that a window may fill, since later files may be a little shorter.
MAX_FILL = 0.97


def _seconds(recordings: list[Recording]) -> float:
    return max([SECONDS, *(TURNS * 60 / r.rpm for r in recordings if r.rpm)])


def wanted_window(recordings: list[Recording], rate: float | None) -> int:
    """The window that long recordings would get: a power of two, in samples at `rate`."""
    wanted = 2 ** round(math.log2(rate * _seconds(recordings))) if rate else WINDOW_WITHOUT_RATE
    return min(max(wanted, PAPER_WINDOW), MAX_WINDOW)


def resampled_length(recording: Recording, rate: float | None) -> int:
    """The recording's number of samples once it is resampled to `rate`."""
    own = recording.sample_rate
    return int(recording.signal.shape[-1] * (rate / own if rate and own else 1))


def check_window(recordings: list[Recording], rate: float | None, window: int) -> None:
    """Raise `InputError` if any recording is shorter than the window."""
    shortest = min(recordings, key=lambda recording: resampled_length(recording, rate))
    if (length := resampled_length(shortest, rate)) < window:
        remedy = (
            f"give a --window of {length} or less"
            if length >= MIN_WINDOW
            else f"--window cannot be less than {MIN_WINDOW}"
        )
        raise InputError(
            f"{shortest.name}: {length} samples are shorter than one window of {window}; {remedy}"
        )


def choose_window(
    recordings: list[Recording], rate: float | None, folds: int = 0, wanted: int | None = None
) -> tuple[int, list[str]]:
    """Return the window in samples at `rate`, and a note if it had to be shorter than `wanted`.

    The window is shortened until:
    - every recording holds at least one window;
    - each class's recording of median length holds enough windows to be split by time, unless the
      class has many short files, which are held out whole instead;
    - in cross-validation, each class has a window for each of the `folds`.

    The result is a power of two of at least 1024, unless the data is too short even for 1024.
    """

    def length(recording: Recording) -> int:
        return resampled_length(recording, rate)

    seconds, wanted = _seconds(recordings), wanted or wanted_window(recordings, rate)

    lengths = defaultdict(list)
    for recording in recordings:
        lengths[recording.source.fault_and_severity].append(length(recording))

    usual = {name: median_low(members) for name, members in lengths.items()}

    def comfortable_window(recording: Recording) -> int:
        """The longest window for this recording that meets the conditions above."""
        own, name = length(recording), recording.source.fault_and_severity
        files = len(lengths[name])
        whole = files >= MANY_FILES and own < MIN_WINDOWS_TO_CUT * PAPER_WINDOW
        pieces = max(1 if whole else MIN_WINDOWS_TO_CUT, math.ceil(folds / (files // 2 + 1)))
        return own // pieces if own == usual[name] else own

    def longest_possible_window(recording: Recording) -> int:
        """The longest window that allows any split at all."""
        own, name = length(recording), recording.source.fault_and_severity
        pieces = WINDOWS_NEEDED.get(len(lengths[name]), 1) if own == usual[name] else 1
        return min(own // pieces, sum(lengths[name]) // max(folds, 1))

    limiting = min(recordings, key=longest_possible_window)
    if longest_possible_window(limiting) < PAPER_WINDOW:
        window = min(
            wanted, max(MIN_WINDOW, int(MAX_FILL * longest_possible_window(limiting)) // 32 * 32)
        )
    else:
        limiting = min(recordings, key=comfortable_window)
        window = min(
            wanted, 2 ** (max(comfortable_window(limiting), PAPER_WINDOW).bit_length() - 1)
        )
    if rate and window == MAX_WINDOW and window < rate * seconds / TURNS:
        return window, [
            f"the longest window, {window} samples, is less than a turn of a shaft at "
            f"{60 * TURNS / seconds:g} rpm; --resample {window / seconds:.0f} would fit {TURNS}"
        ]
    if window == wanted or (rate and window >= rate * seconds):
        return window, []
    return window, [
        f"recordings as short as {limiting.name} limit the window to {window} samples; "
        f"{wanted} would cope better with noise and changes of speed"
    ]
