"""`python -m models.inspect`: show what the other commands would read from each file."""

import json
from collections import Counter
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any

import tyro
from tyro.conf import Positional

from models import cli
from models.data.flags import ReadingFlags
from models.data.notes import Notes
from models.data.source import Source
from models.errors import InputError, listing, printable

if TYPE_CHECKING:
    from models.data.formats.contents import Contents


@dataclass(frozen=True)
class Flags(ReadingFlags):
    """Show what would be read from each file. The exit status is 1 if any cannot be read."""

    files: Annotated[Positional[tuple[str, ...]], tyro.conf.arg(metavar="FILE...")]
    """Recordings, folders or manifests."""
    json: bool = False
    """Print only JSON on standard output."""


def describe(source: Source, flags: ReadingFlags) -> dict[str, Any]:
    """Read one file and return its entry for `--json`. A file that fails gets an `error` key."""
    from models.data.channels import signals_of
    from models.data.recording import naming_errors, open_source, recording_of

    entry: dict[str, Any] = {"file": str(source.path)}
    flags = source.reading_flags(flags)
    try:
        with naming_errors(source):
            contents = open_source(source, flags)
            if contents.windows:
                return entry | _describe_windows(source, contents, flags)
            try:
                recording = recording_of(source, contents, flags)
            finally:  # list the channels even if none could be chosen
                entry["channels"] = [c.name for c in signals_of(contents, flags).values()]
    except InputError as error:
        return entry | {"error": str(error)}
    return entry | {
        "channel": recording.channel,
        "samples": recording.signal.shape[-1],
        "sample_rate": recording.sample_rate,
        "rms": float(recording.signal.var(axis=-1, dtype=float).mean() ** 0.5),
        "unit": recording.unit,
        "rpm": recording.rpm,
        "notes": recording.notes,
    }


def _describe_windows(source: Source, contents: "Contents", flags: ReadingFlags) -> dict[str, Any]:
    """The entry for a table that holds one window per row."""
    from models.data.recording import recording_of

    assert contents.windows
    count, labels = len(contents.windows.rows), Counter(contents.windows.labels.get("fault", ()))
    power = 0.0
    for row in range(count):
        recording = recording_of(replace(source, row=row), contents, flags)
        power += recording.signal.var(dtype=float) / count
    summary = f"has one window per row: {count} windows of {recording.signal.size} samples"
    summary += f", labelled {listing(labels)}" if labels else ", with no labels"
    return {
        "channel": recording.channel,
        "channels": [recording.channel],
        "samples": recording.signal.size,
        "sample_rate": recording.sample_rate,
        "rms": float(power**0.5),
        "unit": recording.unit,
        "rpm": recording.rpm,
        "windows": count,
        "labels": labels,
        "notes": [summary, *recording.notes],
    }


def _line(entry: dict[str, Any]) -> str:
    """One file's entry as a line of text for the terminal."""
    rate = entry["sample_rate"]
    others = [name for name in entry["channels"] if f",{name}," not in f",{entry['channel']},"]
    parts = [
        f"channel {entry['channel']}",
        f"{entry['samples']:,} samples",
        f"{rate:.7g} Hz, {entry['samples'] / rate:.4g} s" if rate else "no sample rate",
        f"RMS {entry['rms']:.4g} {entry['unit'] or ''}".strip(),
        f"{entry['rpm']:g} rpm" if entry["rpm"] else "",
    ]
    also = f"; also has {listing(others)}" if others else ""
    return printable(f"{entry['file']}: {', '.join(filter(None, parts))}{also}")


def main(argv: list[str] | None = None) -> int:
    flags = cli.parse(Flags, "inspect", argv)
    flags.check_reading()
    if not flags.files:
        raise cli.FlagError("name at least one file to inspect")

    from models.data.catalog import list_sources

    catalog, notes, entries = list_sources(flags.files, flags, split_rows=False), Notes(), []
    for source in catalog.sources:
        entries.append(entry := describe(source, flags))
        notes.add(source.name, entry.get("notes", ()))
        if "error" in entry:
            cli.say("error", entry["error"])
        elif not flags.json:
            print(_line(entry))
    for note in catalog.notes + notes.lines():
        cli.say("note", note)
    if flags.json:
        print(json.dumps(entries, indent=1))
    return cli.FAILED if any("error" in entry for entry in entries) else 0


if __name__ == "__main__":
    cli.run(main)
