"""The checks can fail: each fault, planted in a copy of the sources, is caught by a real test."""

import multiprocessing
import shutil
from functools import partial

import pytest

from tests.cuda import builds, emulation, test_paths
from tests.ops import test_topk

FAULTS = {
    # The file to edit, its right and its wrong text, the source to rebuild, a test, and its report.
    "an out-of-bounds read that changes no result": (
        "neighbors/cuda_filter.cu",
        ("row < a.rows &&", "row <= a.rows &&"),
        "neighbors/cuda_filter.cu",
        test_topk.test_graphs_of_very_different_sizes,
        "AddressSanitizer: heap-buffer-overflow",
    ),
    "a missing barrier": (
        "neighbors/tiles.cuh",
        ("__syncthreads();\n    copy_next", "__syncwarp();\n    copy_next"),
        "neighbors/cuda_tiles.cu",
        test_topk.test_graphs_of_very_different_sizes,
        "AssertionError",
    ),
    "a copy that is not waited for": (
        "neighbors/tiles.cuh",
        ("wait_for_copies<kStages - 2>", "wait_for_copies<kStages - 1>"),
        "neighbors/cuda_tiles.cu",
        test_topk.test_graphs_of_very_different_sizes,
        "AssertionError",
    ),
    "half the filter's margin": (
        "neighbors/filter.cuh",
        ("0x1.04p-10f", "0x1.04p-11f"),
        "neighbors/cuda_tiles.cu",
        partial(test_paths.test_the_filters_margin_covers_the_worst_rounding, metric="dot"),
        "AssertionError",
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_caught(request, backend, tmp_path, capfd, fault):
    if backend.name != "cuda" or not emulation.requested(request.config):
        pytest.skip("tests the CUDA emulator")
    file, (right, wrong), source, test, report = FAULTS[fault]
    csrc = shutil.copytree(builds.ROOT / "csrc", tmp_path / "csrc")
    text = (csrc / file).read_text()
    assert text.count(right) == 1
    (csrc / file).write_text(text.replace(right, wrong))
    module = builds.emulated(planted=csrc / source)

    def run():
        emulation.Emulator(module).serve()
        test(backend)

    child = multiprocessing.get_context("fork").Process(target=run)  # a sanitizer ends its process
    child.start()
    child.join()
    assert child.exitcode != 0
    assert report in capfd.readouterr().err
