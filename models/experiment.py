"""`python -m models.experiment`: train several models under one protocol and compare them."""

from models import cli
from models.experiments.flags import Flags


def main(argv: list[str] | None = None) -> int:
    flags = cli.parse(Flags, "experiment", argv)
    flags.check()

    from models.experiments.runner import run_experiment

    return cli.FAILED if run_experiment(flags).failures else 0


if __name__ == "__main__":
    cli.run(main)
