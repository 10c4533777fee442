"""The scorer that calibration uses when the embedding is sharded."""

from kgdb.distributed import ranking
from kgdb.distributed.embedding import ShardedEmbedding
from kgdb.graph.triple_index import IdArray, Int32Array, TripleIndex
from kgdb.graph.type_constraints import TypeConstraints
from kgdb.inference.ensemble_scorer import EnsembleScorer
from kgdb.kernels.cpu.distances import Float32Array


class ShardedScorer(EnsembleScorer):
    """Its queries are collective calls."""

    def with_neighbor_index(self, known_triples: TripleIndex) -> EnsembleScorer:
        return self

    @property
    def scan_cost(self) -> int:
        assert isinstance(self.embedding, ShardedEmbedding)
        return self.embedding.scan_cost // self.embedding.group.world_size

    def predict_top_k(
        self,
        anchors: IdArray,
        directed_relation_ids: IdArray,
        known_triples: TripleIndex,
        k: int,
        type_constraints: TypeConstraints | None,
    ) -> tuple[Int32Array, Float32Array]:
        assert isinstance(self.embedding, ShardedEmbedding)
        return ranking.find_sharded_top_k(
            self.embedding, anchors, directed_relation_ids, known_triples, k
        )
