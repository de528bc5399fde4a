"""Sentences and tables that the terminal and the pages share."""

from dataclasses import dataclass
from os.path import commonpath, dirname, isabs, sep
from typing import Any

from models.data.recording import channel_names
from models.data.source import title
from models.errors import listing

SYNTHETIC = "The data is synthetic, so these figures say nothing about a real machine."
# What a test score does and does not show, for each kind of split.
_MEANING = {
    "time": "Tested on the end of each training recording. This shows that the model knows the "
    "same recording, later. It does not show how it does on another recording, load or part.",
    "random": "Tested on random windows of the training recordings, as in the papers. Nearly any "
    "model scores well here. It does not show how it does on another recording, load or part.",
    "fold": "Tested on a stretch of each training recording, by cross-validation. Nearly any model "
    "scores well here. It does not show how it does on another recording, load or part.",
    "file": "Tested on whole recordings that training never saw. This shows how the model does on "
    "another recording. It does not show new parts or conditions, unless those files had them.",
    "condition": "Tested on a working condition that training never saw ({}). This shows how the "
    "model does at another load or speed. It does not show how it does on other parts or machines.",
    "part": "Tested on physical parts that training never saw ({}). This shows how the model does "
    "on a new fault of a known kind. It does not show how it does on another machine.",
}

_CHECKS = {
    "louder": "Louder than the loudest window",
    "louder_than_similar": "Louder than windows with a similar spectrum",
    "quieter": "Quieter than the quietest window",
    "spectrum": "A change in the spectrum's shape",
    "low_orders": "A rise at the lowest frequencies",
    "band": "A rise in one band",
    "impulsive": "More impulsive",
    "knocks": "Repeated knocks",
    "smooth": "Less impulsive",
    "featureless": "Nearer to white noise",
}


@dataclass
class Table:
    title: str
    header: list[str]
    rows: list[list[str]]
    text_columns: int = 1  # this many columns on the left hold text, and the others numbers


def split_meaning(kind: str, test_on: list[str]) -> str:
    return _MEANING[kind].format(listing(test_on))


def percent(value: float | None) -> str:
    """Format a fraction as a percentage. Only exactly 1 is shown as 100%."""
    return "-" if value is None else f"{value if value == 1 else min(value, 0.999):.1%}"


def _figure(value: float | None, form: str) -> str:
    return "-" if value is None else format(value, form)


def data_sentence(data: dict[str, Any]) -> str:
    rate = data["sample_rate"]
    count = f"{len(data['files'])} recording{'s' * (len(data['files']) != 1)}"
    text = f"{count} ({data['layout']}), {data['window']} samples a window"
    text += f" at {rate:g} Hz." if rate else ". With no sample rate, frequencies are per sample."
    if data["lowpass"]:
        text += f" Their rates differ, so all are low-passed at {data['lowpass']:g} Hz."
    return text


def files_table(data: dict[str, Any]) -> Table:
    files = data["files"]
    names = [file["file"] for file in files]
    folder = commonpath(map(dirname, names)) if len(set(map(isabs, names))) == 1 else ""
    timed = data["sample_rate"] is not None
    rows = [
        [
            file["file"].removeprefix(folder + sep) if folder else file["file"],
            title((file["fault"], file["severity"])),
            file["channel"],
            "all" if len(file["used_for"]) == 3 else ", ".join(file["used_for"]) or "left out",
            _figure(file["sample_rate"], "g"),
            f"{file['seconds']:.2f}" if timed else str(file["samples"]),
            _figure(file["turns_per_window"], ".2f"),
        ]
        for file in files
    ]
    header = ["File", "Class", "Channel", "Splits", "Hz", "Seconds" if timed else "Samples"]
    return Table(f"Files in {folder}" if folder else "Files", [*header, "Turns/window"], rows, 4)


def windows_table(data: dict[str, Any]) -> Table:
    rows = [[name, *map(str, counts.values())] for name, counts in data["windows"].items()]
    title = f"Windows (training stride {data['stride']})"
    return Table(title, ["Class", "Train", "Validation", "Test"], rows)


def task_tables(metrics: dict[str, Any]) -> dict[str, Table]:
    def row(name: str, scores: dict[str, Any], windows: int) -> list[str]:
        shares = [percent(scores[key]) for key in ("precision", "recall", "f1")]
        return [name, *shares, _figure(scores["auc"], ".3f"), str(windows)]

    return {
        task: Table(
            f"{task.capitalize()}: accuracy {percent(scores['accuracy'])}",
            ["Class", "Precision", "Recall", "F1", "AUC", "Windows"],
            [
                *(row(name, of, of["windows"]) for name, of in scores["classes"].items()),
                row("(macro)", scores, scores["windows"]),
                row("(weighted)", scores["weighted"], scores["windows"]),
            ],
        )
        for task, scores in metrics.items()
        if task != "joint" and "classes" in scores
    }


def headline(metrics: dict[str, Any]) -> list[str]:
    """The summary lines: the network's accuracy per window, if any, and the verdicts per file."""
    fault, lines = metrics["fault"], []
    if joint := metrics.get("joint"):
        lines.append(f"Joint accuracy: {percent(joint['accuracy'])} of {joint['windows']} windows.")
    if fault.get("at_chance"):
        lines.append(
            "That is not clearly better than guessing, so do not use this model on such data. "
            "Check the labels and --channel, add recordings, or train for longer."
        )
    counts, unit = (fault["verdicts"], "files") if "verdicts" in fault else (fault, "windows")
    if unit == "files":
        right, unknown = counts["right"], counts["unknown"]["count"]
        lines.append(
            f"Verdicts: {right['count']} of {right['files']} files named rightly, "
            f"and {unknown} called unknown."
        )
    if counts["false_alarms"] is None:
        return [*lines, "No class is known as healthy (--healthy), so no false alarms are counted."]
    for key, kind in (("false_alarms", "healthy"), ("missed_faults", "faulty")):
        name = key.replace("_", " ").capitalize()
        lines.append(f"{name}: {counts[key]['count']} of {counts[key][unit]} {kind} {unit}.")
    return lines


def comparison(record: dict[str, Any]) -> list[str]:
    """A sentence that compares the network with the linear baseline. Format 1 runs have none."""
    if "linear" not in record:
        return []
    own, linear = (scores["test"]["joint"]["accuracy"] for scores in (record, record["linear"]))
    text = (
        f"A linear baseline, logistic regression on spectral features, scores {percent(linear)} "
        "on the same windows"
    )
    if own == linear:
        return [f"{text}, so this test does not show that the network is better."]
    return [f"{text}, so the network {'beats' if own > linear else 'LOSES to'} it."]


def baseline_sentences(record: dict[str, Any]) -> list[str]:
    """The summary of a run that was trained on healthy recordings alone."""
    data = record["data"]
    amount = f"{data['seconds']:,.1f} s" if data["seconds"] else f"{data['windows']} windows"
    return [
        data_sentence(data),
        f"Learnt the machine's baseline from {amount} of signal: a recording is called "
        f"{record['label']} if it stays within every limit, and unknown otherwise.",
        "A speed or load outside those recorded will be unknown too.",
    ]


def limits_table(record: dict[str, Any]) -> Table:
    channels = record["limits"]
    rows = [[text, *(f"{c[check]:.1f}" for c in channels)] for check, text in _CHECKS.items()]
    names = channel_names(record["data"]["files"][0]["channel"], len(channels))
    header = [f"{name} (dB)" for name in names] if len(names) > 1 else ["dB"]
    return Table("Limits, from held-out recordings", ["Check", *header], rows)


def verdict_title(row: dict[str, Any]) -> str:
    """The verdict's labels, such as "inner / severe", from a row of `predict --json`."""
    return title(filter(None, (row["fault"], row["severity"], row.get("condition"))))


def verdict_details(row: dict[str, Any]) -> str:
    """The text that follows a verdict's title: onset, confidence and deviation."""
    if "deviation" not in row:  # from the bearing's geometry alone
        return f": {row['evidence']['reason']}"
    text = ""
    if onset := row["onset"]:
        text += f" from {onset:.1f} s" if row["sample_rate"] else f" from sample {onset:.0f}"
    if row["guess"] and row["warnings"]:
        text += f" (the network's guess is {row['guess']})"
    elif row["guess"]:
        text += f", confidence {percent(row['confidence'])}"
        text += f", {row['agreement']:.0%} of {row['windows']} windows agree"
    return f"{text}, deviation {row['deviation']:.2f}"


def verdict_reasons(row: dict[str, Any]) -> list[str]:
    # A verdict from the geometry alone already has its reason in the details.
    reasons = list(row["warnings"]) if "deviation" in row else []
    if row.get("hint"):
        reasons.append(
            f"the bearing's geometry suggests {row['hint']}: {row['evidence']['reason']}"
        )
    return reasons


def caveats(record: dict[str, Any]) -> list[str]:
    """Sentences on how to interpret a run's scores, printed with them."""
    lines = [record["split"]["shows"]]
    if record["context"] > 1:
        lines.append(f"This network sees up to {record['context']} consecutive windows at a time.")
    if (group := record.get("group", 1)) > 1:
        lines.append(
            f"A window's prediction depends on the {group - 1} others that are scored with it."
        )
    if record["synthetic"]:
        lines.append(SYNTHETIC)
    if not record["complete"]:
        lines.append(
            f"Training was stopped after {len(record['history'])} of {record['epochs']} epochs. "
            "The model is usable, and --resume continues its training."
        )
    return lines
