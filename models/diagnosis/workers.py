"""Score batches in parallel threads.

A small network consists of hundreds of short operations, each too small to gain from several
threads. Giving each thread whole batches keeps all of them busy.
"""

from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch

MAX_WORKERS = 4  # more threads would mostly wait for Python's global interpreter lock

Item = TypeVar("Item")
Result = TypeVar("Result")


def parallel_map(
    run: Callable[[Item], Result], items: Iterable[Item], max_workers: int
) -> list[Result]:
    """Like `list(map(run, items))`, on worker threads that share out torch's threads.

    Items are taken from the iterable only as they are needed, so few are in memory at once.
    """
    threads = torch.get_num_threads()
    workers = min(threads, max_workers, MAX_WORKERS)
    if workers < 2:
        return [run(item) for item in items]
    results = []
    waiting: deque[Future[Result]] = deque()
    try:
        with ThreadPoolExecutor(
            workers, "score", torch.set_num_threads, (threads // workers,)
        ) as pool:
            for item in items:
                waiting.append(pool.submit(run, item))
                if len(waiting) > 2 * workers:
                    results.append(waiting.popleft().result())
            return results + [future.result() for future in waiting]
    finally:
        # A worker's setting also changes torch's default for new threads, so restore it.
        torch.set_num_threads(threads)
