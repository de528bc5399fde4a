"""Prepares a batch vector on the Triton back end. `csrc/neighbors/batch.h` has the contracts."""

import torch
from torch import Tensor


def sort_batch(batch: Tensor, sorted_batch: Tensor, order: Tensor) -> bool:
    """Always sorts, because finding out whether that is needed would wait for the GPU."""
    torch.sort(batch, stable=True, out=(sorted_batch, order[:-1]))
    order[-1:].fill_(-1)
    return True


def graph_ranges(query_batch: Tensor, base_batch: Tensor, begin: Tensor, end: Tensor) -> None:
    torch.searchsorted(base_batch, query_batch, out_int32=True, out=begin)
    torch.searchsorted(base_batch, query_batch, out_int32=True, right=True, out=end)
