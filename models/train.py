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
        if options.start_from and (earlier := stored_options(Path(options.start_from))):
            options = cli.parse(Options, "train", argv, default=Options(model=earlier.model))
    options.check()
    if is_first_process:
        check_folder(options)

    from models.training.run import train

    record = train(options)
    return cli.INTERRUPTED if record and not record["complete"] else 0


if __name__ == "__main__":
    cli.run(main)
