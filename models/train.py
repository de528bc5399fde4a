"""`python -m models.train`: train a network, or learn a healthy machine's baseline."""

import os
from pathlib import Path

from models import cli
from models.networks import NETWORKS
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
            options = _with_defaults_from(options.start_from, argv)
    options.check()
    if is_first_process:
        check_folder(options)

    from models.training.run import train

    record = train(options)
    return cli.INTERRUPTED if record and not record["complete"] else 0


def _with_defaults_from(run: str, argv: list[str] | None) -> Options:
    """Parse the flags again, with an earlier run's network and its flags as the defaults."""
    cli.check_exists(run)

    from models.diagnosis.checkpoint import load_classifier

    earlier = load_classifier(run, "cpu")
    flags = {name: earlier.settings[name] for name in NETWORKS[earlier.name].flags}
    options = cli.parse(Options, "train", argv, default=Options(model=earlier.name, **flags))
    if options.model != earlier.name:
        raise cli.FlagError(f"{run} holds {earlier.name}, not {options.model}; leave out --model")
    return options


if __name__ == "__main__":
    cli.run(main)
