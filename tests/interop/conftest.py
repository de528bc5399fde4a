import pytest


@pytest.fixture(autouse=True)
def sorted_edges(no_graph_is_small):
    """The zoo's graphs stand for large ones. tests/nn/test_few_edges.py has the small ones."""
