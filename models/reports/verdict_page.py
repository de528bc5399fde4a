"""The page of `predict --report`."""

from collections import Counter
from typing import Any

from models.data.source import Source
from models.diagnosis.examiner import Examiner
from models.diagnosis.trend import Point, Trend
from models.errors import InputError
from models.reports import wording
from models.reports.file_figures import fault_frequencies, file_figures
from models.reports.page import render
from models.reports.trend_figures import trend_figures

MAX_ALL_DETAILED = 6  # with more files, only the latest and the worst get their figures
MIN_TREND = 5  # the fewest files for which trends are plotted
MAX_LISTED = 30


def verdict_page(examiner: Examiner, trend: Trend, errors: list[str]) -> str:
    """Render the page. Files that get figures are read again, so no signals are kept in memory."""
    points = trend.points
    few = len(points) <= MAX_ALL_DETAILED
    sections: dict[int, dict[str, Any]] = {}
    for index, why in (dict.fromkeys(range(len(points)), "") if few else trend.notable()).items():
        try:
            sections[index] = _section(examiner, points[index].source) | {"why": why}
        except InputError as error:  # a logger may have overwritten the file since it was judged
            errors = [*errors, str(error)]
    figures = {}
    if len(points) >= MIN_TREND:
        unit = next((section["row"]["unit"] for section in sections.values()), None)
        figures = trend_figures(trend, examiner.model is not None, unit)
    return render(
        "verdicts.html",
        examiner=examiner,
        headline=_headline(trend) if figures else "",
        is_alarm=trend.is_standing or trend.unjudged_since or any(p.is_alarm for p in points[-1:]),
        counts=Counter(point.fault for point in points).most_common(),
        figures=figures,
        listed=points if len(points) <= MAX_LISTED else [],
        sections=sections,
        errors=errors[:MAX_LISTED],
        error_count=len(errors),
    )


def _section(examiner: Examiner, source: Source) -> dict[str, Any]:
    finding = examiner.examine(source)
    row = finding.to_json()
    return {
        "row": row,
        "name": _short_name(source),
        "is_alarm": examiner.is_alarm(row["fault"]),
        "title": wording.verdict_title(row),
        "details": wording.verdict_details(row),
        "reasons": wording.verdict_reasons(row),
        "has_several_channels": finding.recording.signal.ndim > 1,
        "marks": fault_frequencies(examiner, finding.recording),
        "figures": file_figures(examiner, finding),
    }


def _short_name(source: Source) -> str:
    """The file's name without its folder, followed by the row number if it has one."""
    return source.path.name + source.name.removeprefix(str(source.path))


def _headline(trend: Trend) -> str:
    def when(point: Point) -> str:
        time = point.source.time
        return _short_name(point.source) + ("" if time is None else f" ({time})")

    points, alarm = trend.points, trend.alarm
    latest = f"The latest verdict is {points[-1].fault}."
    if count := trend.unjudged_since:
        later = "the file" if count == 1 else f"the {count:,} files"
        latest = f"The latest verdict is {points[-1].fault}, but {later} since could not be judged."
    if alarm is None:
        return f"No lasting alarm. {latest}"
    start = f"{when(points[alarm.start])}, file {alarm.start + 1:,} of {len(points):,}"
    if trend.is_standing:
        return f"The alarm began at {start}. {latest}"
    return f"An alarm began at {start}, and ended after {when(points[alarm[-1]])}. {latest}"
