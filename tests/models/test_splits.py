"""Splitting recordings into training, validation and test data, and refusing leaks."""

from collections import defaultdict
from dataclasses import replace
from itertools import pairwise, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from models.data.splits import split_recordings
from models.errors import InputError
from tests.models.samples import recording

KINDS = ["time", "file", "random", "condition", "part"]
WINDOW = 100


def rig(conditions=4, parts=3, size=1234):
    """One recording for each combination of two faults, the conditions and the parts."""
    cells = product("ab", range(conditions), range(parts))
    return [
        recording(fault, size, seed, condition=f"{condition} hp", part=f"{fault}{part}")
        for seed, (fault, condition, part) in enumerate(cells)
    ]


def split(recordings, kind, **keywords):
    return split_recordings(recordings, kind, window=WINDOW, **keywords)


def values(segments, field):
    return {getattr(segment.recording.source, field) for segment in segments}


@settings(max_examples=100)
@given(
    kind=st.sampled_from(KINDS),
    conditions=st.integers(2, 5),
    parts=st.integers(2, 4),
    size=st.integers(5 * WINDOW, 30 * WINDOW),
    context=st.sampled_from([1, 10]),
    seed=st.integers(0, 99),
)
def test_each_sample_is_used_once(kind, conditions, parts, size, context, seed):
    recordings = rig(conditions, parts, size)
    result = split(recordings, kind, context=context, seed=seed)
    spans = defaultdict(list)
    for segments in result.parts.values():
        assert values(segments, "fault") == {"a", "b"}
        for segment in segments:
            assert segment.signal.size >= WINDOW
            spans[segment.recording.name].append((segment.start, segment.stop))
    assert len(spans) == len(recordings)
    for pieces in map(sorted, spans.values()):
        assert pieces[0][0] == 0 and size - WINDOW < pieces[-1][1] <= size
        assert all(a[1] == b[0] for a, b in pairwise(pieces))
    if kind in ("file", "condition", "part"):
        field = "path" if kind == "file" else kind
        assert not values(result.test, field) & values(result.train + result.validation, field)


def test_a_time_split_tests_on_the_end_of_each_recording():
    result = split(rig(size=1050), None)
    assert result.kind == "time"
    spans = [(part[0].start, part[0].stop) for part in result.parts.values()]
    assert spans == [(0, 650), (650, 850), (850, 1050)]


def test_short_recordings_are_held_out_whole_by_default():
    result = split(rig(size=2 * WINDOW), None)
    assert result.kind == "file"
    assert [len(part) for part in result.parts.values()] == [16, 4, 4]
    with pytest.raises(InputError, match="leaves no validation data"):
        split(rig(size=2 * WINDOW), "time")


@pytest.mark.parametrize("kind", ["file", "random"])
def test_the_seed_determines_the_split(kind):
    def tested(seed):
        return [(s.recording.name, s.start) for s in split(rig(), kind, seed=seed).test]

    assert tested(1) == tested(1) != tested(2)


@pytest.mark.parametrize("value", ["1 hp", "1HP", "1", "1.0"])
def test_validation_holds_out_a_middle_condition_too(value):
    result = split(rig(conditions=6), "condition", test_on=[value])
    found = [values(part, "condition") for part in result.parts.values()]
    assert found == [{"0 hp", "2 hp", "4 hp", "5 hp"}, {"3 hp"}, {"1 hp"}]


@pytest.mark.parametrize("size", [WINDOW, 3 * WINDOW, 12 * WINDOW])
@pytest.mark.parametrize("conditions", [2, 3, 4, 5, 12])
def test_training_keeps_both_end_conditions_and_at_least_three(conditions, size):
    result = split(rig(conditions, size=size), "condition", test_on=["1"])
    rest = [f"{number} hp" for number in range(conditions) if number != 1]
    trained = values(result.train, "condition")
    assert {rest[0], rest[-1]} <= trained
    assert len(trained) == len(rest) - (len(rest) > 3)
    assert values(result.validation, "fault") == {"a", "b"}


def test_a_test_class_that_training_lacks_is_named_and_left_out():
    result = split([*rig(), recording("c", condition="1 hp")], "condition", test_on=["1"])
    assert values(result.test, "fault") == {"a", "b"}
    assert result.notes == ["the class c has no training data, so these are left out: c0"]


def test_holding_out_a_whole_severity_scores_the_fault_alone():
    sized = [recording(f, seed=n, severity=str(n), part=str(n)) for f in "ab" for n in range(3)]
    result = split([*sized, recording("ok", part="ok")], "part", test_on=["1"])
    assert not result.scores_severity
    assert values(result.test, "severity") == {"1"}
    assert "no test data for: ok" in result.notes


def test_severity_is_kept_where_each_has_several_parts():
    parts = [
        recording(f, seed=n, severity=str(n // 2), part=f"{f}{n}") for f in "ab" for n in range(4)
    ]
    result = split(parts, "part")
    assert result.scores_severity and result.test_on == ["a1", "a3", "b1", "b3"]


@pytest.mark.parametrize(
    ("recordings", "kind", "test_on", "cause"),
    [
        (rig(), "condition", ["9"], "name one condition of 0 hp, 1 hp"),
        (rig(), "condition", list("0123"), "nothing is left to test on"),
        ([*rig(), recording("c")], "part", [], "c0: no part is given"),
        ([recording("a"), recording("b")], "file", [], "leaves no test data"),
    ],
)
def test_an_impossible_split_is_refused_with_the_cause(recordings, kind, test_on, cause):
    with pytest.raises(InputError, match=cause):
        split(recordings, kind, test_on=test_on)


def with_copy(cut=slice(None), **labels):
    """A rig's recordings, plus a copy of the samples `cut` of the first one under another name."""
    recordings = rig(size=8000)
    source = replace(recordings[0].source, **{"path": recording(name="copy").source.path} | labels)
    return [*recordings, replace(recordings[0], source=source, signal=recordings[0].signal[cut])]


@pytest.mark.parametrize("cut", [slice(None), slice(1234, 6000)])
@pytest.mark.parametrize("kind", KINDS[1:])
def test_a_copy_or_excerpt_never_reaches_both_sides(kind, cut):
    with pytest.raises(InputError, match=r"(a0 and copy|copy and a0) .* both sides"):
        split(with_copy(cut, condition="3 hp", part="a2"), kind)


def test_a_time_split_notes_copies_but_refuses_two_labels():
    assert split(with_copy(), "time").notes == ["repeated data: a0 and copy are copies"]
    with pytest.raises(InputError, match="labelled both 'a' and 'b'"):
        split(with_copy(fault="b"), "time")


@pytest.mark.parametrize("seed", range(5))
def test_channels_of_one_file_stay_together(seed):
    channels = [recording(f, seed=n, name=f"{f}{n // 2}") for f in "ab" for n in range(8)]
    result = split(channels, "file", seed=seed)
    assert len(result.test) == 4
    assert not values(result.test, "path") & values(result.train, "path")


def test_quiet_recordings_are_not_mistaken_for_excerpts():
    coarse = [replace(r, signal=np.round(r.signal / 3)) for r in rig(size=20_000)]
    assert split(coarse, "file").notes == []


@settings(max_examples=40)
@given(count=st.integers(3, 10), size=st.integers(WINDOW, 25 * WINDOW))
def test_folds_test_each_window_once_and_share_no_sample(count, size):
    recordings, tested = rig(size=size), defaultdict(list)
    for index in range(count):
        result = split(recordings, "random", fold=(index, count))
        uses = {r.name: np.zeros(size, int) for r in recordings}
        for segments in result.parts.values():
            assert values(segments, "fault") == {"a", "b"}
            for s in segments:
                uses[s.recording.name][s.start : s.stop] += 1
        assert all((used == 1).all() for used in uses.values())
        for s in result.test:
            tested[s.recording.name] += range(s.start, s.stop - WINDOW + 1, WINDOW)
    expected = list(range(0, size - WINDOW + 1, WINDOW))
    assert all(sorted(tested[r.name]) == expected for r in recordings)


def test_a_fold_validates_on_the_next_stretch():
    result = split([recording("a", 1050)], None, fold=(3, 10))
    spans = [[(s.start, s.stop) for s in part] for part in result.parts.values()]
    assert spans == [[(0, 300), (500, 1050)], [(400, 500)], [(300, 400)]]
    with pytest.raises(InputError, match="too short for 10 folds"):
        split([recording("a", 250)], None, fold=(3, 10))


@pytest.mark.parametrize("twin", ["copy", "channel"])
def test_copies_and_channels_of_one_file_go_to_the_same_folds(twin):
    recordings = rig(size=2 * WINDOW)
    first = recordings[0]
    recordings.insert(2, recording("a", 2 * WINDOW, 99, name=first.name))
    if twin == "copy":
        recordings[2] = replace(first, source=recording(name="copy").source)
    result = split(recordings, None, fold=(0, 10))
    starts = [[s.start for s in result.test if s.recording is r] for r in (first, recordings[2])]
    assert starts == [[0], [0]]


def test_folds_refuse_an_excerpt():
    with pytest.raises(InputError, match="both sides"):
        split(with_copy(slice(1234, 6000)), None, fold=(0, 10))


def test_a_fifth_is_rounded_to_the_nearest_window():
    assert split([recording(size=8 * WINDOW)], "time").test[0].signal.size == 2 * WINDOW


@pytest.mark.parametrize(("sizes", "kind"), [([1], "time"), ([1, 9], "time"), ([1, 1, 9], "file")])
def test_the_default_is_by_file_only_where_most_of_a_class_is_short(sizes, kind):
    others = [recording("c", n * WINDOW, seed) for seed, n in enumerate(sizes)]
    assert split(rig() + others, None).kind == kind


def test_a_random_split_gives_a_fifth_of_the_blocks_each_to_validation_and_test():
    result = split([recording("a", 100 * WINDOW), recording("b", 2 * WINDOW)], "random", context=10)
    sizes = [sorted(s.signal.size // WINDOW for s in part) for part in result.parts.values()]
    assert sizes == [[1, 1, *[10] * 6], [10, 10], [10, 10]]


def test_only_the_last_condition_is_tested_by_default():
    assert split(rig(conditions=12, parts=1), "condition").test_on == ["11 hp"]


@pytest.mark.parametrize(("parts", "size", "whole"), [(3, 5, False), (4, 5, True), (3, 4, True)])
def test_validation_gets_a_whole_part_if_two_remain_or_it_is_too_short_to_cut(parts, size, whole):
    result = split(rig(1, parts, size * WINDOW), "part")
    assert values(result.validation, "part").isdisjoint(values(result.train, "part")) == whole


def test_validation_never_gets_the_lowest_or_highest_condition():
    rare = [recording("c", seed=n, condition=f"{n} hp") for n in (1, 2, 3)]
    result = split(rig(conditions=6) + rare, "condition")
    assert result.test_on == ["5 hp"] and len(values(result.train, "condition")) == 5


def test_with_one_window_per_file_validation_uses_the_middle_condition():
    result = split(rig(size=WINDOW), "condition")
    assert values(result.validation, "condition") == {"1 hp"}


def test_a_single_window_is_never_cut():
    result = split([*rig(), recording("c", WINDOW + 50, condition="0 hp", part="c")], "part")
    assert [s.signal.size for s in result.train if s.recording.name == "c0"] == [WINDOW + 50]


def test_a_severity_is_held_out_by_default_if_each_is_one_part():
    sized = [recording(f, seed=n, severity=str(n), part=str(n)) for f in "ab" for n in range(3)]
    assert split(sized, "part").test_on == ["2"]


def test_severity_is_still_scored_if_the_test_has_an_unseen_fault():
    graded = [
        recording(f, seed=n, severity=str(n // 2), part=f"{f}{n}") for f in "ab" for n in range(4)
    ]
    result = split([*graded, recording("c", part="c")], "part", test_on=["a1", "c"])
    assert result.scores_severity and values(result.test, "part") == {"a1"}


def test_a_validation_class_that_training_lacks_is_left_out():
    result = split([*rig(), recording("c", WINDOW)], None, fold=(9, 10))
    assert values(result.validation, "fault") == {"a", "b"}
    assert result.notes == ["the class c has no training data, so these are left out: c0"]
