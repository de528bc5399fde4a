"""Split recordings into training, validation and test segments, before windows are cut."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from models.data.labels import natural_order
from models.data.leaks import check_leaks
from models.data.recording import Recording
from models.data.segment import Segment, joined, whole
from models.data.selection import find_group
from models.data.source import title
from models.errors import InputError, listing

HELD_OUT = 0.2  # the fraction used for testing; validation gets the same again
MIN_WINDOWS_TO_CUT = 5  # a shorter recording is not split by time


@dataclass
class Split:
    kind: str
    train: list[Segment] = field(default_factory=list)
    validation: list[Segment] = field(default_factory=list)
    test: list[Segment] = field(default_factory=list)
    # The files, conditions or parts that are held out for testing.
    test_on: list[str] = field(default_factory=list)
    scores_severity: bool = True  # False if the test's severities do not occur in training
    notes: list[str] = field(default_factory=list)

    @property
    def parts(self) -> dict[str, list[Segment]]:
        return {"train": self.train, "validation": self.validation, "test": self.test}


def split_recordings(
    recordings: list[Recording],
    kind: str | None,
    *,
    window: int,
    context: int = 1,
    test_on: Sequence[str] = (),
    seed: int = 0,
    fold: Sequence[int] = (),
    trained_before: Sequence[str] = (),
) -> Split:
    """Split by time, file, random, condition or part. With `kind` None, by time or by file.

    Args:
        window: The window's length in samples.
        context: How many consecutive windows the network sees at once.
        test_on: The files, conditions or parts to hold out. By default they are chosen here.
        fold: (index, count) for one round of cross-validation, which overrides `kind`.
        trained_before: The digests of recordings that the network has already been trained on, in
            an earlier run. Their files, conditions or parts are never held out.
    """
    split = Split("fold" if fold else kind or _default_kind(recordings, window))
    rng, seen = np.random.default_rng(seed), set(trained_before)
    if fold:
        _by_fold(split, recordings, window, *fold)
    elif split.kind == "time":
        _by_time(split, recordings, window)
    elif split.kind == "random":
        _at_random(split, recordings, window, context, rng)
    else:
        _by_group(split, recordings, window, test_on, seen, rng)
    if names := {s.recording.name: None for s in split.test if s.recording.digest in seen}:
        split.notes.append(
            f"the earlier run was trained on {listing(names, 3)} too, perhaps on the stretches "
            "that are tested here, so the test score may be too high"
        )
    split.notes += check_leaks("time" if fold else split.kind, split.parts)
    _drop_untrained_classes(split)
    for name, segments in split.parts.items():
        if not segments and fold:
            raise InputError(f"the recordings are too short for {fold[1]} folds; lower --folds")
        if not segments:
            raise InputError(
                f"--split {split.kind} leaves no {name} data: it needs more recordings of each "
                f"class, or recordings of {MIN_WINDOWS_TO_CUT} windows or more, which a shorter "
                "--window may give"
            )
    return split


def _class(recording: Recording) -> tuple[str, str]:
    return recording.source.fault_and_severity


def _fault(recording: Recording) -> tuple[str, str]:
    return recording.source.fault, ""


def _by_class(recordings: Iterable[Recording]) -> list[list[Recording]]:
    classes = defaultdict(list)
    for recording in recordings:
        classes[_class(recording)].append(recording)
    return list(classes.values())


def _can_cut(recording: Recording, window: int) -> bool:
    return recording.signal.shape[-1] >= MIN_WINDOWS_TO_CUT * window


def _a_fifth(count: int) -> int:
    return max(1, round(HELD_OUT * count))


def _cut(recording: Recording, window: int, parts: list[list[Segment]]) -> None:
    """Cut a recording in time, and append one segment to each list in `parts`.

    Each list after the first gets a fifth of the windows, from the end. The first gets the rest.
    """
    size = recording.signal.shape[-1]
    held = _a_fifth(size // window) * window
    edges = [0, *(size - held * i for i in reversed(range(len(parts))))]
    for part, start, stop in zip(parts, edges, edges[1:], strict=False):
        part.append(Segment(recording, start, stop))


def _default_kind(recordings: list[Recording], window: int) -> str:
    """By file if some class has several files and most are too short to cut; else by time."""
    short = [
        members
        for members in _by_class(recordings)
        if 2 * sum(_can_cut(r, window) for r in members) < len(members)
    ]
    return "file" if any(len(members) > 1 for members in short) else "time"


def _by_time(split: Split, recordings: list[Recording], window: int) -> None:
    short = [r for r in recordings if not _can_cut(r, window)]
    for recording in recordings:
        if _can_cut(recording, window):
            _cut(recording, window, list(split.parts.values()))
    if short:
        split.train += map(whole, short)
        split.notes.append(
            f"too short to cut, so only trained on: {listing(r.name for r in short)}"
        )


def _by_fold(
    split: Split, recordings: list[Recording], window: int, index: int, count: int
) -> None:
    """Cut each recording into `count` stretches: test on one, and validate on the next.

    A recording of fewer than `count` windows fills only that many folds, one window each. The next
    recording of its class starts at the following fold, so that every fold gets its share.
    """
    # Exact copies, and the channels of one file, must start at the same fold.
    first_folds: dict[object, int] = {}
    for members in _by_class(recordings):
        next_fold = 0
        for recording in members:
            keys = recording.digest, recording.source.location
            windows = recording.signal.shape[-1] // window
            pieces = min(count, windows)
            first = next((first_folds[key] for key in keys if key in first_folds), None)
            if first is None:
                first, next_fold = next_fold, next_fold + pieces
            first_folds |= dict.fromkeys(keys, first)
            starts = [windows * piece // pieces * window for piece in range(pieces)]
            for piece, (start, stop) in enumerate(pairwise([*starts, recording.signal.shape[-1]])):
                ahead = (first + piece - index) % count
                part = split.test if ahead == 0 else split.validation if ahead == 1 else split.train
                part.append(Segment(recording, start, stop))
    for part in split.parts.values():
        part[:] = joined(part)


def _at_random(
    split: Split, recordings: list[Recording], window: int, context: int, rng: np.random.Generator
) -> None:
    """Cut each class into blocks of up to `context` windows, and assign the blocks at random."""
    for members in _by_class(recordings):
        windows = sum(r.signal.shape[-1] // window for r in members)
        size = window * int(np.clip(windows // MIN_WINDOWS_TO_CUT, 1, context))
        blocks = [
            Segment(r, start, min(start + size, r.signal.shape[-1]))
            for r in members
            for start in range(0, r.signal.shape[-1] - window + 1, size)
        ]
        held = _a_fifth(len(blocks)) if len(blocks) >= 3 else 0
        for rank, block in zip(rng.permutation(len(blocks)), blocks, strict=True):
            part = (
                split.test if rank < held else split.validation if rank < 2 * held else split.train
            )
            part.append(block)


def _by_group(
    split: Split,
    recordings: list[Recording],
    window: int,
    test_on: Sequence[str],
    trained_before: set[str],
    rng: np.random.Generator,
) -> None:
    """Hold out whole files, conditions or parts."""
    kind = split.kind
    # If each severity is a single part, as on CWRU, a held-out part takes its severity with it.
    # Then only the faults can be kept in training, not every (fault, severity) class.
    with_severity = _by_class(r for r in recordings if r.source.severity)
    one_part_per_severity = any(
        len({r.source.part for r in members}) == 1 for members in with_severity
    )
    class_of = _fault if kind == "part" and one_part_per_severity else _class

    def group_of(recording: Recording) -> str:
        return recording.name if kind == "file" else getattr(recording.source, kind)

    if lacking := [r.name for r in recordings if not group_of(r)]:
        raise InputError(
            f"{listing(lacking, 3)}: no {kind} is given, so --split {kind} cannot place it; "
            f"use a manifest with a {kind} column"
        )
    groups = sorted({group_of(r) for r in recordings}, key=natural_order, reverse=True)
    if kind == "file":
        groups = [groups[i] for i in rng.permutation(len(groups))]
    named = {find_group(value, groups, kind, "--test-on") for value in test_on}
    used = {group_of(r) for r in recordings if r.digest in trained_before}
    groups = [group for group in groups if group not in used]
    if refused := named & used if groups else used:
        raise InputError(
            f"the earlier run was trained on {listing(sorted(refused, key=natural_order), 3)}, "
            f"so the test needs another {kind}"
        )
    tested = named or _groups_to_hold_out(
        recordings, groups, group_of, class_of, keep=1, shared=kind == "condition"
    )
    split.test_on = sorted(tested, key=natural_order)
    split.test += [whole(r) for r in recordings if group_of(r) in tested]
    rest = [r for r in recordings if group_of(r) not in tested]

    if kind == "condition":
        validated = _validation_files(rest, window)
    else:
        # Validate on whole groups only if two remain for training, or the files cannot be cut.
        keep = 2 if all(_can_cut(r, window) for r in rest) else 1
        held_out_groups = _groups_to_hold_out(rest, groups, group_of, class_of, keep, shared=False)
        validated = {r.name for r in rest if group_of(r) in held_out_groups}
    split.validation += [whole(r) for r in rest if r.name in validated]
    # Classes that have no validation data yet give the end of each training recording.
    covered = {class_of(segment.recording) for segment in split.validation}
    for recording in (r for r in rest if r.name not in validated):
        if class_of(recording) in covered or recording.signal.shape[-1] < 2 * window:
            split.train.append(whole(recording))
        else:
            _cut(recording, window, [split.train, split.validation])


def _validation_files(recordings: list[Recording], window: int) -> set[str]:
    """The files to validate on in a split by condition.

    They are those of a middle condition, provided that three others remain for training. The lowest
    and highest are never used: that would narrow the range of conditions in training, and the test
    condition might fall outside it.
    """
    order = sorted({r.source.condition for r in recordings}, key=natural_order)
    from_the_middle = sorted(order, key=lambda name: abs(order.index(name) - (len(order) - 1) / 2))
    held_out_groups = _groups_to_hold_out(
        recordings, from_the_middle[:-2], lambda r: r.source.condition, _class, keep=3, shared=True
    )
    if held_out_groups:
        return {r.name for r in recordings if r.source.condition in held_out_groups}
    # If all of a class's files hold only one window, none can be cut, so hold out some whole files.
    cuttable = {_class(r) for r in recordings if r.signal.shape[-1] >= 2 * window}
    short = [r for r in recordings if _class(r) not in cuttable]
    files = [r.name for r in sorted(short, key=lambda r: from_the_middle.index(r.source.condition))]
    return _groups_to_hold_out(
        short, list(dict.fromkeys(files)), lambda r: r.name, _class, keep=1, shared=False
    )


def _groups_to_hold_out(
    recordings: list[Recording],
    groups: list[str],
    group_of: Callable[[Recording], str],
    class_of: Callable[[Recording], tuple[str, str]],
    keep: int,
    shared: bool,
) -> set[str]:
    """Choose groups (files, conditions or parts) to hold out, trying them in the order given.

    About a fifth of each class's groups are chosen, but every class retains at least `keep`. Set
    `shared` if all classes have the same groups, as with conditions; only one is then chosen.
    """
    classes_in, groups_of = defaultdict(set), defaultdict(set)
    for recording in recordings:
        classes_in[group_of(recording)].add(class_of(recording))
        groups_of[class_of(recording)].add(group_of(recording))
    left = {name: len(members) for name, members in groups_of.items()}
    taken: set[str] = set()
    for group in groups:
        names = classes_in[group]
        wanted = any(len(groups_of[n]) - left[n] < _a_fifth(len(groups_of[n])) for n in names)
        if wanted and all(left[name] > keep for name in names):
            taken.add(group)
            left.update({name: left[name] - 1 for name in names})
            if shared:
                break
    return taken


def _drop_untrained_classes(split: Split) -> None:
    """Remove validation and test data of classes that training lacks, with a note.

    Another note names the classes that have no test data.
    """
    trained = {_class(segment.recording) for segment in split.train}
    faults = {fault for fault, _ in trained}

    def is_in_training(segment: Segment) -> bool:
        fault, severity = _class(segment.recording)
        with_severity = severity and split.scores_severity
        return (fault, severity) in trained if with_severity else fault in faults

    held_out = split.validation + split.test
    if split.kind == "part" and any(
        not is_in_training(s) and s.recording.source.fault in faults for s in held_out
    ):
        split.scores_severity = False
        split.notes.append("the held-out parts have unseen severities, so only the fault is learnt")
    class_of = _class if split.scores_severity else _fault
    for members in _by_class(s.recording for s in held_out if not is_in_training(s)):
        message = (
            f"the class {title(class_of(members[0]))} has no training data, "
            f"so these are left out: {listing(r.name for r in members)}"
        )
        if not any(map(is_in_training, split.test)):
            raise InputError(f"nothing is left to test on: {message}")
        split.notes.append(message)
    split.validation[:] = filter(is_in_training, split.validation)
    split.test[:] = filter(is_in_training, split.test)
    tested = {class_of(segment.recording) for segment in split.test}
    if untested := {class_of(segment.recording) for segment in split.train} - tested:
        split.notes.append(f"no test data for: {listing(map(title, sorted(untested)))}")
