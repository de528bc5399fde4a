"""`python -m models.predict`: give a verdict on each of the user's files."""

from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import tyro
from tyro.conf import Positional

from models import cli
from models.data.bearing import Bearing
from models.data.flags import ReadingFlags
from models.errors import InputError, listing
from models.reports.spreadsheet import is_table_of_verdicts
from models.storage import MODEL, OPTIONS, REPORT, write_atomically

if TYPE_CHECKING:
    from models.data.source import Source


@dataclass(frozen=True)
class Flags(ReadingFlags):
    """Give one verdict per file, from a run, or from a bearing's geometry alone.

    The exit status is 1 if any file could not be judged.
    """

    paths: Annotated[Positional[tuple[str, ...]], tyro.conf.arg(metavar="[RUN] FILE...")]
    """The run's folder, then the recordings: files, folders of them, or manifests.
    With the bearing's geometry, the run may be left out."""
    json: bool = False
    """Print only JSON on standard output."""
    csv: cli.Location = None
    """Write a table with a row per file."""
    report: cli.Location = None
    """Write an HTML page with the trend, and the spectra of the latest and the worst files."""
    scale: cli.Number = None
    """Multiply the samples by this, to undo a change of units or sensor gain since training."""
    device: cli.Name = None
    """cpu, cuda, cuda:1 and so on. Default: a GPU if there is one."""
    balls: cli.Count = None
    """The number of balls or rollers in one row of the bearing. Together with both diameters and
    the speed, it gives the fault frequencies that are searched for in the envelope spectrum."""
    ball_diameter: cli.Number = None
    """In any unit."""
    pitch_diameter: cli.Number = None
    """In the same unit as --ball-diameter."""
    contact_angle: cli.Number = None
    """In degrees. Default: 0."""

    def bearing(self) -> Bearing | None:
        geometry = self.balls, self.ball_diameter, self.pitch_diameter, self.contact_angle
        if all(value is None for value in geometry):
            return None
        if self.balls is None or self.ball_diameter is None or self.pitch_diameter is None:
            raise cli.FlagError("a bearing needs --balls, --ball-diameter and --pitch-diameter")
        return Bearing(self.balls, self.ball_diameter, self.pitch_diameter, self.contact_angle or 0)

    @property
    def run(self) -> Path | None:
        """The run's path, or None if the files are to be judged from the geometry alone.

        With geometry flags the run is optional, so the first path counts as a run only if it is a
        model file or a run's folder.
        """
        first = Path(self.paths[0])
        is_run = first.suffix == Path(MODEL).suffix or any(
            (first / name).exists() for name in (MODEL, OPTIONS)
        )
        return first if is_run or self.balls is None else None

    @property
    def files(self) -> tuple[str, ...]:
        return self.paths[1:] if self.run else self.paths

    def check(self) -> None:
        self.check_reading()
        cli.check_range(self, "scale", *cli.SCALE_RANGE)
        if not self.paths or not self.files:
            raise cli.FlagError(
                "name a run and the files to judge, or give the files with --rpm, --balls, "
                "--ball-diameter and --pitch-diameter"
            )
        cli.check_exists(self.run)
        if self.run is None and len(self.paths) > 1:
            _refuse_mistyped_run(Path(self.paths[0]))
        if self.csv is not None and Path(self.csv).exists() and not is_table_of_verdicts(self.csv):
            raise cli.FlagError(f"--csv {self.csv} would replace something that it did not write")
        if self.report is None:
            return
        page = Path(self.report)
        if page.is_dir() or (page.exists() and page.suffix.lower() not in (".html", ".htm")):
            raise cli.FlagError(f"--report {page} would replace something that is not a page")
        if page.name == REPORT and (page.parent / OPTIONS).exists():
            raise cli.FlagError(f"--report {page} would replace the run's own report")
        if self.csv and page.resolve() == Path(self.csv).resolve():
            raise cli.FlagError("--report and --csv name the same file")


def _refuse_mistyped_run(first: Path) -> None:
    """A first path that does not exist, and has no recording's extension, was meant as the run.

    Taking it for a missing recording would judge the other files from the geometry alone.
    """
    if first.exists():
        return
    from models.data.formats import READERS

    if first.suffix.lower() not in READERS:
        raise cli.FlagError(f"{first}: no such run, file or folder")


def main(argv: list[str] | None = None) -> int:
    flags = cli.parse(Flags, "predict", argv)
    bearing = flags.bearing()
    flags.check()

    from models.data.notes import Notes
    from models.data.source import title
    from models.diagnosis import Model, load_model
    from models.diagnosis.examiner import Examiner, error_json
    from models.diagnosis.trend import Point, Trend
    from models.reports import rows, terminal

    model = load_model(flags.run, flags.device) if flags.run else None
    if model and model.synthetic:
        cli.say("note", cli.SYNTHETIC)
    examiner = Examiner(model, bearing, flags, flags.scale)
    sources = _sources(flags)
    notes, points, errors, unjudged = Notes(), [], [], []
    with ExitStack() as outputs:
        writers = []
        if flags.csv:
            classes = list(map(title, model.labels.classes)) if isinstance(model, Model) else []
            writers.append(outputs.enter_context(rows.csv_rows(Path(flags.csv), classes)))
        if flags.json:
            writers.append(outputs.enter_context(rows.json_rows()))
        for source, found in zip(sources, examiner.examine_all(sources), strict=True):
            if isinstance(found, InputError):
                cli.say("error", found)
                errors.append(str(found))
                unjudged.append(source)
                row = error_json(source, found)
            else:
                row = found.to_json()
                notes.add(source.name, row["notes"])
                if flags.report:
                    points.append(Point.of(source, row, examiner.is_alarm(row["fault"])))
                if not flags.json:
                    terminal.show_verdict(row)
            for write in writers:
                write(row)
    for note in notes.lines():
        cli.say("note", note)

    if flags.report:
        from models.reports.verdict_page import verdict_page  # plotting is slow to import

        Path(flags.report).parent.mkdir(parents=True, exist_ok=True)
        page = verdict_page(examiner, Trend(points, unjudged), errors)
        write_atomically(Path(flags.report), page.encode())
    return cli.FAILED if errors else 0


def _sources(flags: Flags) -> list["Source"]:
    """The recordings to judge: sorted by a manifest's times if all have one, else as given."""
    from models.data.catalog import list_sources
    from models.data.order import are_timed, time_order

    catalog = list_sources(flags.files, flags)
    for note in catalog.notes:
        cli.say("note", note)
    sources = catalog.sources
    # The output table may lie among the recordings, so leave it out.
    if flags.csv and (table := Path(flags.csv)).exists():
        sources = [
            s
            for s in sources
            if s.path.name != table.name or not s.path.exists() or not table.samefile(s.path)
        ]
    if not sources:
        raise InputError(f"{flags.files[0]}: holds no recordings")
    if are_timed(sources):
        return [sources[i] for i in time_order(sources)]
    if any(source.time is not None for source in sources):
        untimed = [source.name for source in sources if source.time is None]
        cause = f"none is given for {listing(untimed, 3)}" if untimed else "some are not dates"
        if flags.report:
            raise InputError(f"the trend needs a time for every file or for none, but {cause}")
        cli.say("note", f"the files are not put in order of time, as {cause}")
    return sources


if __name__ == "__main__":
    cli.run(main)
