"""`accelerate`, and all other code that depends on PyG's internals.

PyG is never imported: its classes are recognised by their module and class names.
"""

from .accelerate import accelerate
from .report import fusion_report

__all__ = ["accelerate", "fusion_report"]
