"""The measurements of one or more runs on one machine, kept in a JSON file."""

import json
import platform
import re
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

import fastgraph as fg
from benchmarks.case import Case, Work
from benchmarks.measure import hardware_rates

Data = dict[str, Any]
_PACKAGES = ("torch", "torch-geometric", "dgl", "faiss-cpu", "scipy", "flashlib", "turbo-gnn")


def _hardware(device: torch.device) -> str:
    if device.type == "cuda":
        return torch.cuda.get_device_name(device)
    info = Path("/proc/cpuinfo")
    names = re.findall(r"model name\s*: (.*)", info.read_text()) if info.exists() else []
    return f"{names[0] if names else platform.machine()}, {torch.get_num_threads()} threads"


class Results:
    """Saved after every measurement, so that a run that is cut short loses nothing."""

    def __init__(self, path: Path, device: torch.device, keeps_memory: bool, merge: bool) -> None:
        self.path, self.measured = path, set[tuple[str, str]]()
        conditions = {
            "hardware": _hardware(device),
            "backend": fg.backend(device),
            "allocator": "keeps freed memory" if keeps_memory else "default",
            "versions": {
                p.name: p.version for n in _PACKAGES for p in metadata.distributions(name=n)
            },
        }
        self.data: Data = {"conditions": conditions, "rates": [0, 0], "cases": []}
        if merge and path.exists():
            self.data = json.loads(path.read_text())
            if (earlier := self.data.get("conditions")) != conditions:
                raise ValueError(
                    f"cannot merge: {path} was measured with {earlier}, not {conditions}"
                )
        self.data["rates"] = list(map(max, self.data["rates"], hardware_rates(device)))

    def add(self, case: Case, contender: str, work: Work | None, found: Data) -> None:
        """Adds one measurement. A case's results from earlier runs are dropped, not mixed in."""
        key, rows = (case.group, case.name), self.data["cases"]
        row = next((row for row in rows if (row["group"], row["case"]) == key), None)
        if row is None:
            rows.append(row := {"group": case.group, "case": case.name})
        if key not in self.measured:
            self.measured.add(key)
            headline = case.quick or "random shapes" in case.group
            row |= {"headline": headline, "work": work, "contenders": {}}
        row["contenders"][contender] = found
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.with_suffix(".part").write_text(json.dumps(self.data, indent=1))
        self.path.with_suffix(".part").replace(self.path)

    def of_this_run(self) -> Data:
        rows = [row for row in self.data["cases"] if (row["group"], row["case"]) in self.measured]
        return self.data | {"cases": rows}
