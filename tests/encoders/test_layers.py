"""The PyG layers against reference implementations."""

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.nn import RGCNConv

import kgdb
from kgdb.encoders import RelationalConv, WGCNConv
from tests.toy_data import make_town_triples

graph_parameters = st.tuples(st.integers(1, 9), st.integers(0, 40), st.integers(0, 99))


def create_random_graph(node_count, edge_count, seed):
    torch.manual_seed(seed)
    x = torch.randn(node_count, 6, requires_grad=True)
    return x, torch.randint(node_count, (2, edge_count)), torch.randint(3, (edge_count,))


def compute_output_and_gradients(output, x, layer):
    inputs = [x, *layer.parameters()]
    return output, torch.autograd.grad(output.sin().sum(), inputs, materialize_grads=True)


@given(graph_parameters, st.booleans())
def test_wgcn_matches_loop_over_edges(graph, fused):
    x, edge_index, edge_type = create_random_graph(*graph)
    layer, weights = WGCNConv(6, 4, 3), torch.rand(len(edge_type))
    layer.fuse = fused
    torch.nn.init.normal_(layer.alpha)
    rows = list(layer.own_alpha * x)
    for (source, target), relation, weight in zip(edge_index.T, edge_type, weights, strict=True):
        rows[target] = rows[target] + weight * layer.alpha[relation] * x[source]
    actual = compute_output_and_gradients(layer(x, edge_index, edge_type, weights), x, layer)
    expected = compute_output_and_gradients(layer.linear(torch.stack(rows)), x, layer)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("aggr", ["mean", "add"])
@pytest.mark.parametrize("decomposition", [{}, {"num_bases": 2}, {"num_blocks": 2}])
@given(graph_parameters)
def test_relational_conv_matches_pyg_rgcn_conv(decomposition, aggr, graph):
    x, edge_index, edge_type = create_random_graph(*graph)
    actual_layer, reference_layer = (
        layer_class(6, 4, 3, aggr=aggr, **decomposition)
        for layer_class in (RelationalConv, RGCNConv)
    )
    reference_layer.load_state_dict(actual_layer.state_dict())
    results = [
        compute_output_and_gradients(layer(x, edge_index, edge_type), x, layer)
        for layer in (actual_layer, reference_layer)
    ]
    torch.testing.assert_close(*results, atol=2e-3, rtol=1e-3)


def test_wgcn_zero_alpha_equals_removing_the_relation():
    data = kgdb.load(make_town_triples()).to_pyg()
    layer, x, is_kept = WGCNConv(5, 3, 4), torch.randn(data.num_nodes, 5), data.edge_type != 1
    expected = layer(x, data.edge_index[:, is_kept], data.edge_type[is_kept])
    layer.alpha.data[1] = 0
    torch.testing.assert_close(layer(x, data.edge_index, data.edge_type), expected)


@pytest.mark.parametrize("layer", [WGCNConv(2, 2, 1), RelationalConv(2, 2, 1, num_bases=1)])
def test_layers_reject_out_of_range_node_index(layer):
    with pytest.raises(ValueError, match="larger indices"):
        layer(torch.ones(2, 2), torch.tensor([[0], [5]]), torch.tensor([0]))
