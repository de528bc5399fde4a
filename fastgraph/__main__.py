"""`python -m fastgraph` prints versions, the available back ends, and why others are missing."""

import platform
from importlib import metadata

import torch

from .dispatch.backends import BACKENDS, BackendError, backend, why_missing


def _version(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "not installed"


def main() -> int:
    print(f"fastgraph {_version('fastgraph')}")
    print(f"torch {torch.__version__}, triton {_version('triton')}")
    print(f"Python {platform.python_version()} on {platform.system()} {platform.machine()}\n")
    for name in BACKENDS:
        reason = why_missing(name)
        print(f"{name:<10} {'available' if reason is None else f'missing: {reason}'}")
    print()
    status = 0
    for device in ["cpu", "cuda"] if torch.cuda.is_available() else ["cpu"]:
        try:
            print(f"{device} tensors are served by {backend(device)}")
        except (BackendError, ValueError) as error:
            print(f"{device} tensors cannot be served: {error}")
            status = 1
    return status


if __name__ == "__main__":
    raise SystemExit(main())
