"""An experiment for parts.py: a query-conditioned PyG network over each shortlist's subgraph.

The nodes are a shortlist's candidates and its anchor. Each starts from its features, and two layers
pass messages along the edges among them, scaled by the edge's relation and the query's.
"""

import numpy as np
import torch
from torch import nn
from torch_geometric.nn import MessagePassing

from kgdb.graph.triple_index import TripleIndex, expand_ranges
from kgdb.inference.reranker import RerankerExamples, fit_reranker

HIDDEN_DIM, MAX_SHORTLISTS, EPOCHS, MAX_EDGES_PER_NODE = 16, 12_000, 3, 100


class QueryConditionedLayer(MessagePassing):
    def __init__(self, directed_relation_count):
        super().__init__(aggr="mean")
        self.edge_scales = nn.Embedding(directed_relation_count, HIDDEN_DIM)
        self.query_scales = nn.Embedding(directed_relation_count, HIDDEN_DIM)
        self.update_layer = nn.Linear(2 * HIDDEN_DIM, HIDDEN_DIM)

    def forward(self, x, edge_index, edge_relations, query_relations):
        scale = self.edge_scales(edge_relations) * (1 + 0.3 * self.query_scales(query_relations))
        messages = self.propagate(edge_index, x=x, scale=scale)
        return x + self.update_layer(torch.cat([x, messages], 1)).relu()

    def message(self, x_j, scale):
        return x_j * scale


class ShortlistGraphNetwork(nn.Module):
    def __init__(self, feature_count, directed_relation_count):
        super().__init__()
        self.input_layer = nn.Linear(feature_count, HIDDEN_DIM)
        self.anchor_states = nn.Embedding(directed_relation_count, HIDDEN_DIM)
        self.layers = nn.ModuleList(
            QueryConditionedLayer(directed_relation_count) for _ in range(2)
        )
        self.output_layer = nn.Linear(HIDDEN_DIM, 1)
        nn.init.zeros_(self.output_layer.weight)

    def forward(self, features, relation_ids, subgraphs):
        x = torch.cat(
            [self.input_layer(features).relu(), self.anchor_states(relation_ids)[:, None]], 1
        )
        queries = torch.repeat_interleave(torch.tensor([len(edges) for edges in subgraphs]))
        edges, node_count = torch.from_numpy(np.concatenate(subgraphs)).long(), x.shape[1]
        x, edge_index = x.flatten(0, 1), (edges[:, :2] + node_count * queries[:, None]).T
        for layer in self.layers:
            x = layer(x, edge_index, edges[:, 2], relation_ids[queries])
        return self.output_layer(x).view(-1, node_count)[:, :-1]


def extract_subgraphs(builder, triples):
    """Return rows of (source, target, relation) for each shortlist that becomes an example."""
    known, held_out = builder.rule_set.known_triples, TripleIndex(builder.rule_set.graph, triples)
    edges, (anchors, relation_ids, _) = known.get_directed_triples(), held_out.distinct_queries.T
    offsets = np.searchsorted(edges[:, 0], np.arange(known.entity_count + 1))
    local_ids, subgraphs = np.full(known.entity_count, -1), []
    for batch, shortlists in builder.iter_shortlists(anchors, relation_ids):
        candidates = shortlists.candidates
        is_answer = held_out.contains(anchors[batch, None], relation_ids[batch, None], candidates)
        for row in np.flatnonzero((is_answer & (candidates >= 0)).any(1)):
            nodes = np.append(candidates[row], anchors[batch[row]]).clip(min=0)
            local_ids[nodes] = np.arange(len(nodes))
            stops = np.minimum(offsets[nodes + 1], offsets[nodes] + MAX_EDGES_PER_NODE)
            targets, indices = expand_ranges(offsets[nodes], stops)
            subgraph = np.column_stack([local_ids[edges[indices, 2]], targets, edges[indices, 1]])
            subgraphs.append(subgraph[subgraph[:, 0] >= 0].astype(np.int32))
            local_ids[nodes] = -1
    return subgraphs


def collect_examples(inputs):
    parts, subgraphs = [], []
    for builder, triples, is_fold in inputs:
        if len(subgraphs) < MAX_SHORTLISTS:
            subgraphs += extract_subgraphs(builder, triples)
            parts.append(RerankerExamples.from_triples(builder, triples, is_fold=is_fold))
    return RerankerExamples.concatenate(parts), subgraphs


def compare_with_graph_network(training_inputs, selection_inputs):
    """Return the MRR of a reranker alone, and with a graph network trained to correct it."""
    examples, subgraphs = collect_examples(training_inputs)
    selection_examples, selection_subgraphs = collect_examples(selection_inputs)
    directed_relation_count = 2 * selection_inputs[0][0].rule_set.known_triples.relation_count
    query_count = 2 * sum(len(triples) for _, triples, _ in selection_inputs)
    reranker = fit_reranker(examples, examples.feature_names, directed_relation_count, 0)
    torch.manual_seed(0)
    network = ShortlistGraphNetwork(len(examples.feature_names), directed_relation_count)

    def compute_logits(batch, batch_subgraphs):
        features = reranker.standardize_features(batch.named_features)
        correction = network(features, batch.directed_relation_ids, batch_subgraphs)
        return batch.compute_logits(reranker) + correction

    def compute_mrr():
        total, count = 0.0, len(selection_examples)
        for rows in np.array_split(np.arange(count), count // 256 + 1):
            batch = selection_examples[rows]
            logits = compute_logits(batch, [selection_subgraphs[row] for row in rows])
            total += float((1 / batch.compute_ranks(logits)).sum())
        return total / query_count

    baseline, optimizer = compute_mrr(), torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    order = np.concatenate([torch.randperm(len(examples)).numpy() for _ in range(EPOCHS)])
    batches = np.array_split(order, len(order) // 64)
    for step, rows in enumerate(batches):
        optimizer.param_groups[0]["lr"] = 5e-3 * (1 - step / len(batches))
        batch = examples[rows]
        batch.compute_losses(
            compute_logits(batch, [subgraphs[row] for row in rows])
        ).mean().backward()
        optimizer.step()
        optimizer.zero_grad()
    return baseline, compute_mrr()
