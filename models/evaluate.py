"""`python -m models.evaluate`: score a trained run on labelled recordings."""

import json
from dataclasses import dataclass
from pathlib import Path

from tyro.conf import Positional

from models import cli
from models.data.flags import ReadingFlags


@dataclass(frozen=True)
class Flags(ReadingFlags):
    """Score a run on labelled data: the network on each window, and the verdict on each file."""

    run: Positional[Path]
    """The run's folder."""
    data: cli.Location = None
    """A known data set, a folder of class folders, or a manifest CSV.
    For a run trained on simulated data it may be left out; new recordings are then simulated."""
    snr: cli.Number = None
    """Add white noise at this signal-to-noise ratio, in dB."""
    json: bool = False
    """Print only JSON on standard output."""
    scale: cli.Number = None
    """Multiply the samples by this, to undo a change of units or sensor gain since training."""
    device: cli.Name = None
    """cpu, cuda, cuda:1 and so on. Default: a GPU if there is one."""


def main(argv: list[str] | None = None) -> int:
    flags = cli.parse(Flags, "evaluate", argv)
    cli.check_range(flags, "snr", *cli.SNR_RANGE)
    cli.check_range(flags, "scale", *cli.SCALE_RANGE)
    flags.check_reading()
    cli.check_exists(flags.run, flags.data)

    from models.diagnosis import load_model
    from models.diagnosis.evaluation import evaluate
    from models.reports import terminal

    model = load_model(flags.run, flags.device)
    metrics, notes = evaluate(
        model,
        Path(flags.data) if flags.data else None,
        flags,
        snr_db=flags.snr,
        scale=flags.scale,
    )
    if model.synthetic:
        notes.append(cli.SYNTHETIC)
        metrics.get("joint", metrics["fault"])["synthetic"] = True
    for note in notes:
        cli.say("note", note)
    if flags.json:
        print(json.dumps(metrics, indent=1))
    else:
        terminal.show_metrics(metrics)
    return 0


if __name__ == "__main__":
    cli.run(main)
