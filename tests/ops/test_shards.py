"""`topk_neighbors` over the shards of several processes, which talk over the loopback interface."""

import multiprocessing
import os
import sys
import weakref
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist

import fastgraph as fg
from fastgraph.ops.neighbors import ring
from tests.ops.test_topk import METRICS

# For each group of ranks, the ways in which 60 points are cut into its shards.
SHARDS = {(0, 1, 2): [(31, 2, 27), (0, 60, 0), (25, 0, 35)], (1, 2): [(17, 43), (60, 0)]}


def compare(group, sizes):
    torch.manual_seed(0)
    own = torch.arange(60).split(sizes)[dist.get_rank(group)]
    x, y = torch.randint(-2, 3, (60, 3)).float(), torch.randn(60, 3)  # x has many ties
    x[7, 0], batch = torch.nan, torch.randint(3, (60,))

    def same(k, metric, loop=False, **tensors):
        shards = {name: t[own] for name, t in tensors.items()}
        got = fg.topk_neighbors(k=k, metric=metric, loop=loop, group=group, **shards)
        want = fg.topk_neighbors(k=k, metric=metric, loop=loop, **tensors)
        torch.testing.assert_close(got, [t[own] for t in want], rtol=0, atol=0, equal_nan=True)
        assert not got.score.requires_grad

    for metric in METRICS:
        same(5, metric, x=x)
        same(70, metric, True, x=y.clone().requires_grad_())
        same(4, metric, x=x, batch=batch)
        same(4, metric, x=y, batch=batch, candidates=x, candidate_batch=batch.flip(0))
    same(0, "dot", x=x)


def check_bad_input(rank):
    x, group = torch.randn(5, 3), dist.group.WORLD
    with pytest.raises(ValueError, match="the width must be the same in every process"):
        fg.topk_neighbors(x[:, : 2 + rank % 2], 2, group=group)
    with pytest.raises(ValueError, match="k must be between" if rank == 1 else "of rank 1 was"):
        fg.topk_neighbors(x, -1 if rank == 1 else 2, group=group)


def check_that_shards_are_freed():
    """Each received shard is freed before the one after next arrives, so at most three are held."""
    received, pass_on = [], ring._pass_on

    def watched(held, size, group):
        assert [shard() for shard in received[:-1]] == [None] * len(received[:-1])
        coming, moves = pass_on(held, size, group)
        received.append(weakref.ref(coming[0]))
        return coming, moves

    ring._pass_on = watched
    fg.topk_neighbors(torch.randn(5, 3), 2, group=dist.group.WORLD)
    assert len(received) == 3


def process(rank, store):
    os.environ["GLOO_SOCKET_IFNAME"] = "lo0" if sys.platform == "darwin" else "lo"
    os.environ.pop("FASTGRAPH_BACKEND", None)
    torch.set_num_threads(1)
    dist.init_process_group("gloo", store.as_uri(), timedelta(seconds=120), 4, rank)
    for ranks, cuts in SHARDS.items():
        group = dist.new_group(list(ranks))
        for sizes in cuts if rank in ranks else ():
            compare(group, sizes)
    check_bad_input(rank)
    check_that_shards_are_freed()
    dist.destroy_process_group()


def test_shards_give_the_result_of_one_process(tmp_path):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload([__name__])  # torch is then imported once
    processes = [
        context.Process(target=process, args=(rank, tmp_path / "store")) for rank in range(4)
    ]
    for member in processes:
        member.start()
    for member in processes:
        member.join()
    assert [member.exitcode for member in processes] == [0] * 4


def test_group_must_be_a_process_group():
    with pytest.raises(TypeError, match="topk_neighbors: group must be a process group"):
        fg.topk_neighbors(torch.randn(5, 3), 2, group=True)
