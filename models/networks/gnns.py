"""The networks that ChebyAT's paper compares it with. They differ only in their graph layer."""

from torch import Tensor, nn

import fastgraph as fg
from models.data.labels import Labels
from models.data.preprocess import Preprocessing
from models.frontends.base import Inputs
from models.networks.base import Output
from models.networks.blocks import NormReLU
from models.networks.chebyat import TERMS
from models.networks.paths import PathNetwork


class TwoLayers(PathNetwork):
    """Two graph layers with BatchNorm and ReLU, a dense layer with dropout, and a linear head."""

    class_heads = ("head",)

    def __init__(
        self,
        labels: Labels,
        preprocessing: Preprocessing,
        *,
        standardize: bool = True,
        width: int = 1024,
        bands: int | None = None,
    ) -> None:
        super().__init__(labels, preprocessing, standardize, bands)
        self.convs = nn.ModuleList(self.layer(inputs, width) for inputs in (self.inputs, width))
        self.norms = nn.ModuleList(NormReLU(width) for _ in self.convs)
        self.dense = fg.nn.Linear(width, width // 2)
        self.dropout = nn.Dropout(0.2)
        self.head = fg.nn.Linear(width // 2, len(labels.classes))

    def layer(self, inputs: int, outputs: int) -> nn.Module:
        raise NotImplementedError

    def classify(self, batch: Inputs, targets: Tensor | None) -> Output:
        x = self.front(batch)
        graph, paths = self.link(x, batch.lengths)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            by_path = {"batch": paths} if isinstance(conv, fg.nn.ChebConv) else {}
            x = norm(conv(x, graph, **by_path))
        features = self.dense(x).relu()
        scores = self.head(self.dropout(features))
        losses = {} if targets is None else {"classification": self.class_loss(scores, targets)}
        return Output(scores, features, losses)


class ChebyNet(TwoLayers):
    symmetrize: str | None = None

    def layer(self, inputs: int, outputs: int) -> nn.Module:
        return fg.nn.ChebConv(inputs, outputs, TERMS, symmetrize=self.symmetrize, degree="mean")


class SChebyNet(ChebyNet):
    """The ablation that adds only Eq. 8's symmetrisation to ChebyNet."""

    def __init__(
        self,
        labels: Labels,
        preprocessing: Preprocessing,
        *,
        standardize: bool = True,
        symmetrize: str = "operator",
        width: int = 1024,
        bands: int | None = None,
    ) -> None:
        self.symmetrize = symmetrize
        super().__init__(labels, preprocessing, standardize=standardize, width=width, bands=bands)


class GAT(TwoLayers):
    def layer(self, inputs: int, outputs: int) -> nn.Module:
        return fg.nn.GATConv(inputs, outputs)


class GCN(TwoLayers):
    def layer(self, inputs: int, outputs: int) -> nn.Module:
        return fg.nn.GCNConv(inputs, outputs)


class GIN(TwoLayers):
    def layer(self, inputs: int, outputs: int) -> nn.Module:
        first, second = fg.nn.Linear(inputs, outputs), fg.nn.Linear(outputs, outputs)
        return fg.nn.GINConv(nn.Sequential(first, nn.ReLU(), second))


class GraphSAGE(TwoLayers):
    def layer(self, inputs: int, outputs: int) -> nn.Module:
        return fg.nn.SAGEConv(inputs, outputs)
