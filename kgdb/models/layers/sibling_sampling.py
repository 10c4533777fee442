"""TransC's negative sampler, which distinguishes instances from concepts."""

import numpy as np

from kgdb.graph.grouping import build_membership_matrix, sample_members
from kgdb.graph.triple_index import IdArray, TripleIndex


class SiblingNegativeSampler:
    """Replaces instances by instances and concepts by concepts, optionally by siblings.

    The hierarchy is read from the explicit triples, never from their transitive closure.

    Args:
        known_triples: The index of the training triples.
        instance_of: The ids of the instanceOf relations.
        subclass_of: The ids of the subClassOf relations.

    Attributes:
        is_concept: Boolean mask of shape (entity_count,).
        concept_head_relations: The hierarchy relations that have a concept as the head of a triple.
    """

    def __init__(
        self, known_triples: TripleIndex, instance_of: list[int], subclass_of: list[int]
    ) -> None:
        self.known_triples = known_triples
        rows, entity_count = known_triples.get_directed_triples(), known_triples.entity_count
        children, relations, parents = rows[np.isin(rows[:, 1], instance_of + subclass_of)].T
        self.is_concept = np.zeros(entity_count, np.bool_)
        self.is_concept[parents] = self.is_concept[children[np.isin(relations, subclass_of)]] = True
        self.concept_head_relations = np.unique(relations[self.is_concept[children]]).tolist()
        entity_kinds = self.is_concept.astype(np.int64)
        self._entities_by_kind = build_membership_matrix(
            entity_kinds, np.arange(entity_count), (2, entity_count)
        )
        # Each concept defines two sibling groups: its instances and its subconcepts.
        self._sibling_groups = build_membership_matrix(
            children, 2 * parents + entity_kinds[children], (entity_count, 2 * entity_count)
        )
        self._group_members = self._sibling_groups.T.tocsr()

    def sample(
        self, answers: IdArray, sibling_probability: float, random: np.random.Generator
    ) -> IdArray:
        """Sample one negative of the same kind (instance or concept) per answer.

        Args:
            answers: Entity ids, shape (n,).
            sibling_probability: The probability of sampling among the entities that share a parent
                with the answer, if it has a parent.
            random: The generator to sample with.

        Returns:
            Entity ids, shape (n,). A sample can equal its answer.
        """
        negatives = sample_members(
            self._entities_by_kind, self.is_concept[answers].astype(np.int64), random
        )
        offsets = self._sibling_groups.indptr
        use_sibling = (random.random(len(answers)) < sibling_probability) & (
            offsets[answers + 1] > offsets[answers]
        )
        negatives[use_sibling] = sample_members(
            self._group_members,
            sample_members(self._sibling_groups, answers[use_sibling], random),
            random,
        )
        return negatives
