"""A graph over the frequency bands of a spectrogram, for MTAGCN's `--nodes bands`."""

from torch import Tensor, nn

import fastgraph as fg

NEIGHBOURS = 5
TERMS = 3


class BandGraph(nn.Module):
    """Filter a spectrogram over a graph that links the bands whose levels rise and fall together.

    An impact raises many bands at once, and noise does not, so averaging a band with its neighbours
    in this graph should bring out the impacts. Every band of every sensor is a node, so the graph
    also links sensors. The edges are the top five by correlation over time.

    Maps [windows, steps, bands] to its Chebyshev terms, [windows, steps, TERMS x bands].
    """

    def forward(self, levels: Tensor) -> Tensor:
        bands = levels.mT.contiguous()
        variation = bands - bands.mean(2, keepdim=True)
        graph = fg.topk_graph(variation, NEIGHBOURS, metric="cosine")
        terms = fg.chebyshev_basis(bands.flatten(0, 1), graph, TERMS)
        return terms.unflatten(1, bands.shape[:2]).permute(1, 3, 0, 2).flatten(2)
