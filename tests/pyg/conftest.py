import pytest


@pytest.fixture(autouse=True)
def fuse_tiny_graphs(monkeypatch):
    """Turns off the size thresholds below which `accelerate` just runs PyG's code."""
    monkeypatch.setattr("fastgraph.ops.messages.op.FEW_EDGES", 0)
    monkeypatch.setattr("fastgraph.pyg.whole.FEW_EDGES_TO_SORT", 0)
