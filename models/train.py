"""`python -m models.train`: train a network, or learn a baseline from healthy recordings."""

import os
from pathlib import Path

from models import cli
from models.training.folder import check_folder
from models.training.options import Options, stored_options


def main(argv: list[str] | None = None) -> int:
    options = cli.parse(Options, "train", argv)
    is_first_process = os.environ.get("RANK", "0") == "0"
    if options.resume and options.out and (stored := stored_options(Path(options.out))):
        options = cli.parse(Options, "train", argv, default=stored)
    else:
        if options.resume and options.out and is_first_process:
            cli.say("note", f"{options.out} holds no run yet, so this starts from the beginning")
        if options.start_from:
            default = Options(model=_network_of(options.start_from))
            options = cli.parse(Options, "train", argv, default=default)
    options.check()
    if is_first_process:
        check_folder(options)

    from models.training.run import train

    record = train(options)
    return cli.INTERRUPTED if record and not record["complete"] else 0


def _network_of(run: str) -> str:
    """The name of an earlier run's network, which is the default --model when starting from it."""
    cli.check_exists(run)

    from models.diagnosis.checkpoint import load_classifier

    return load_classifier(run, "cpu").name


if __name__ == "__main__":
    cli.run(main)
