"""Small models that together cover every code path of the layers and graph builders."""

import torch
from torch.nn import BatchNorm1d, Linear, Sequential, Tanh

import fastgraph as fg
from tests.graphs import awkward_edges

WIDTH = 4


def mlp(inputs, outputs, norm=False):
    return Sequential(
        Linear(inputs, outputs, bias=not norm), BatchNorm1d(outputs) if norm else Tanh()
    )


class Model(torch.nn.Module):
    """`call(layer, x, edge_index, weight)`. Every model takes all three, used or not."""

    def __init__(self, layer, call):
        super().__init__()
        self.layer, self.call = layer, call

    def forward(self, x, edge_index, weight):
        return self.call(self.layer, x, edge_index, weight)


def plain(layer, x, edge_index, weight):
    return layer(x, edge_index)


def weighted(layer, x, edge_index, weight):
    return layer(x, edge_index, weight)


def with_features(layer, x, edge_index, weight):
    return layer(x, edge_index, weight[:, None])


def softmax_of_edges(layer, x, edge_index, weight):
    scores = fg.edge_add(layer(x), layer(x), edge_index) * weight[:, None]
    return fg.edge_softmax(scores, edge_index, size=x.shape[0])


def prepared(layer, x, edge_index, weight):
    return layer(x, fg.Graph(edge_index, weight, x.shape[0]))


def two_graphs(x):
    """A batch vector whose first graph has two nodes, which is fewer than k."""
    return (torch.arange(x.shape[0], device=x.device) >= 2).long()


def on_topk(layer, x, edge_index, weight):
    return layer(x, fg.topk_graph(x, 3))


def on_batched_topk(layer, x, edge_index, weight):
    return layer(x, fg.topk_graph(x, 3, "euclidean", two_graphs(x)))


def on_knn_graph(layer, x, edge_index, weight):
    return layer(x, fg.knn_graph(x, 3, two_graphs(x)))


def on_points(layer, x, edge_index, weight):
    return layer(x, two_graphs(x))


def on_edge_ops(layer, x, edge_index, weight):
    """Each of the ops from which users build layers, with two heads."""
    heads, nodes = layer(x).unflatten(1, (2, 2)), x.shape[0]
    graph = fg.as_graph(edge_index, (nodes, nodes))
    scores = fg.edge_dot(heads, heads.tanh(), graph).sigmoid() * weight[:, None]
    sums = fg.edge_add(x, heads.flatten(1), graph, weight[:, None].expand(-1, WIDTH)).tanh()
    gate = {"edge": sums, "value": x, "reduce": "mean", "negative_slope": 0.2}
    parts = [
        fg.aggregate(heads, graph, "mean", scores).flatten(1),
        fg.aggregate(x, graph, "min", weight),
        fg.aggregate_activation(x, x, graph, "leaky_relu", **gate),
        fg.aggregate_edges(scores, graph, "max"),
        fg.scatter(sums, edge_index[0], nodes, "mean"),
    ]
    return torch.cat(parts, 1)


MODELS = {
    "cheb": lambda: Model(fg.nn.ChebConv(WIDTH, 3, 3), prepared),
    "cheb-topk": lambda: Model(fg.nn.ChebConv(WIDTH, 5, 3, symmetrize="operator"), on_topk),
    "gcn": lambda: Model(fg.nn.GCNConv(WIDTH, 3), weighted),
    "gat": lambda: Model(fg.nn.GATConv(WIDTH, 3, 2, edge_dim=1, residual=True), weighted),
    "gat-knn": lambda: Model(fg.nn.GATConv(WIDTH, 3, 2, concat=False), on_knn_graph),
    "gatv2": lambda: Model(fg.nn.GATv2Conv(WIDTH, 3, 2, share_weights=True), plain),
    "gatv2-edges": lambda: Model(fg.nn.GATv2Conv(WIDTH, 3, 2, edge_dim=1), weighted),
    "transformer": lambda: Model(fg.nn.TransformerConv(WIDTH, 3, 2), on_batched_topk),
    "transformer-edges": lambda: Model(
        fg.nn.TransformerConv(WIDTH, 3, 2, concat=False, beta=True, edge_dim=1), with_features
    ),
    "softmax": lambda: Model(Linear(WIDTH, 2), softmax_of_edges),
    "sage": lambda: Model(fg.nn.SAGEConv(WIDTH, 3, ["mean", "max"]), on_batched_topk),
    "gin": lambda: Model(fg.nn.GINConv(mlp(WIDTH, 3), train_eps=True), plain),
    "gine": lambda: Model(fg.nn.GINEConv(mlp(WIDTH, 3), 0.1, True, 1), with_features),
    "edge-ops": lambda: Model(fg.nn.Linear(WIDTH, 4), on_edge_ops),
    "edge": lambda: Model(fg.nn.EdgeConv(mlp(2 * WIDTH, 3), "mean"), plain),
    "edge-knn": lambda: Model(fg.nn.EdgeConv(mlp(2 * WIDTH, 3, True), "mean"), on_knn_graph),
    "dynamic": lambda: Model(fg.nn.DynamicEdgeConv(mlp(2 * WIDTH, 3), 3), on_points),
    "dynamic-norm": lambda: Model(
        fg.nn.DynamicEdgeConv(mlp(2 * WIDTH, 3, True), 3, "mean"), on_points
    ),
}

# torch's batch norm magnifies rounding in half precision, and its results vary with thread count.
WITHOUT_NORM = [name for name in MODELS if name not in ("edge-knn", "dynamic-norm")]


def example(nodes=9, edges=23, device="cpu", dtype=torch.float32):
    x, weight = torch.randn(nodes, WIDTH), torch.rand(edges) + 0.5
    edge_index = awkward_edges(nodes, nodes, edges)
    return x.to(device, dtype), edge_index.to(device), weight.to(device, dtype)


def outputs_and_gradients(model, x, edge_index, weight, **options):
    x, weight = x.detach().requires_grad_(), weight.detach().requires_grad_()
    out = model(x, edge_index, weight)
    wanted = [x, weight, *model.parameters()]
    return [
        out,
        *torch.autograd.grad(out.square().sum(), wanted, materialize_grads=True, **options),
    ]
