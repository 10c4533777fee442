"""Match the blank nodes of two versions of a file, whose labels and positions may differ."""

import operator
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice

from kgdb.formats.rdf.namespaces import BLANK_PREFIX

# Subject, predicate, object, form and context.
type Quad = tuple[str, str, str, str | None, str | None]
# A multiset of quads without their blank nodes' ids.
type Signature = Counter[Quad]

# Candidates per signature, which bounds the time of a match.
MAX_CANDIDATES = 50
# Candidate quads that the backtracking search tries, per quad of a component.
MAX_SEARCH_STEPS = 200


@dataclass
class BlankNodeMatching:
    """The result of `match_blank_nodes`."""

    # From stored id to new id.
    renames: dict[str, str] = field(default_factory=dict)
    # Stored ids with no counterpart in the new version.
    retained_ids: set[str] = field(default_factory=set)


def match_blank_nodes(old_quads: Iterable[Quad], new_quads: Iterable[Quad]) -> BlankNodeMatching:
    """Find the connected components of stored blank nodes that the new version still contains.

    Signatures only propose candidates. A component is renamed only if each of its quads then is
    one of `new_quads`, so a match neither loses a quad nor adds one that no version has.

    Args:
        old_quads: The stored quads with a blank node of any version of the file.
        new_quads: The file's quads with a blank node.
    """
    new = _group_components(new_quads)
    expected_quads = {quad for quads in new.values() for quad in quads}
    # An interrupted import may have copied a blank graph's quads, but not removed the originals.
    old = _group_components(
        quad
        for quad in old_quads
        if quad not in expected_quads or _list_blank_node_ids([(*quad[:4], None)])
    )
    # It may also have renamed or created some nodes already.
    new_roots = {id: root for root, quads in new.items() for id in _list_blank_node_ids(quads)}
    resumed = {
        root: new_roots[id]
        for root in old
        for id in _list_blank_node_ids(old[root])
        if id in new_roots
    }
    stored_ids = {id for quads in old.values() for id in _list_blank_node_ids(quads)}
    used_roots = set(resumed.values())
    pairs = resumed | match_signatures(
        {root: compute_signature(old[root]) for root in old.keys() - resumed},
        {root: compute_signature(new[root]) for root in new.keys() - used_roots},
        operator.le,
    )

    matching = BlankNodeMatching(retained_ids=stored_ids - new_roots.keys())
    for root, new_root in pairs.items():
        if matching.retained_ids.isdisjoint(_list_blank_node_ids(old[root])):
            continue
        renames = match_signatures(
            _compute_node_signatures(old[root], new_roots.__contains__),
            _compute_node_signatures(new[new_root], stored_ids.__contains__),
            operator.le,
        )
        if not expected_quads.issuperset(_rename_quads(old[root], renames)):
            renames = _search_renames(old[root], new[new_root], stored_ids)
        if expected_quads.issuperset(_rename_quads(old[root], renames)):
            matching.renames |= renames
            matching.retained_ids.difference_update(renames)
            stored_ids.update(renames.values())
    return matching


def compute_signature(quads: Iterable[Quad], focus_id: str | None = None) -> Signature:
    """Count the quads with their blank node ids masked, and `focus_id` masked differently."""
    return Counter(
        _map_ids(quad, lambda id: BLANK_PREFIX + "focus" if id == focus_id else BLANK_PREFIX)
        for quad in quads
    )


def match_signatures(
    old: Mapping[str, Signature],
    new: Mapping[str, Signature],
    is_match: Callable[[Signature, Signature], bool],
) -> dict[str, str]:
    """Pair keys one to one: equal signatures in order, then overlapping ones by similarity."""
    by_signature = defaultdict(list)
    for key in sorted(new, key=_get_sort_key, reverse=True):
        by_signature[frozenset(new[key].items())].append(key)
    pairs = {}
    for key in sorted(old, key=_get_sort_key):
        if equal_keys := by_signature.get(frozenset(old[key].items())):
            pairs[key] = equal_keys.pop()

    unmatched = new.keys() - pairs.values()
    index = defaultdict(list)
    for key in sorted(unmatched, key=_get_sort_key):
        for feature in new[key]:
            index[feature].append(key)
    scored = []
    for key in old.keys() - pairs:
        postings = sorted((index[feature] for feature in sorted(old[key], key=repr)), key=len)
        for other in set(islice((k for keys in postings for k in keys), MAX_CANDIDATES)):
            if is_match(old[key], new[other]):
                similarity = (old[key] & new[other]).total() / (old[key] | new[other]).total()
                scored.append((-similarity, key, other))
    for _, key, other in sorted(scored):
        if key not in pairs and other in unmatched:
            pairs[key] = other
            unmatched.remove(other)
    return pairs


def _search_renames(old: list[Quad], new: list[Quad], stored_ids: set[str]) -> dict[str, str]:
    """Embed `old` in `new` by backtracking, or return {} after `MAX_SEARCH_STEPS` per quad.

    This resolves nodes that have equal signatures, such as the cells of a list with repeated items.
    """
    # By masked quad and one of its ids, or None for any.
    candidate_ids = defaultdict(list)
    for quad in new:
        ids = _list_blank_node_ids([quad])
        for id in {None, *ids}:
            candidate_ids[_map_ids(quad, lambda _: BLANK_PREFIX), id].append(ids)
    ordered = _sort_depth_first(old)
    mapping: dict[str, str] = {}
    targets: set[str] = set()

    def bind_ids(quad: Quad) -> Iterator[bool]:
        """Yield for each candidate whether it fits. If so, its ids are bound until resumed."""
        ids = _list_blank_node_ids([quad])
        bound_id = next((mapping[id] for id in ids if id in mapping), None)
        for new_ids in candidate_ids[_map_ids(quad, lambda _: BLANK_PREFIX), bound_id]:
            added = []
            for id, new_id in zip(ids, new_ids, strict=True):
                is_free = new_id not in targets and (new_id == id or new_id not in stored_ids)
                if id not in mapping and is_free:
                    mapping[id] = new_id
                    targets.add(new_id)
                    added.append(id)
            yield [mapping.get(id) for id in ids] == new_ids
            for id in added:
                targets.remove(mapping.pop(id))

    stack = [bind_ids(ordered[0])]
    for _ in range(MAX_SEARCH_STEPS * len(ordered)):
        is_bound = next(stack[-1], None)
        if is_bound and len(stack) == len(ordered):
            return {id: new_id for id, new_id in mapping.items() if id != new_id}
        if is_bound:
            stack.append(bind_ids(ordered[len(stack)]))
        elif is_bound is None:
            stack.pop()
            if not stack:
                break
    return {}


def _sort_depth_first(quads: list[Quad]) -> list[Quad]:
    """Order a component so that each quad shares an id with an earlier one."""
    by_id = _group_by_id(quads)
    ordered: dict[Quad, None] = {}
    # A reference from an IRI has the fewest candidates.
    stack = [min(quads, key=lambda quad: (quad[0].startswith(BLANK_PREFIX), repr(quad)))]
    while stack:
        ordered[quad := stack.pop()] = None
        for id in _list_blank_node_ids([quad]):
            stack += sorted(
                by_id.pop(id, ()), key=lambda other: -len(_list_blank_node_ids([other]))
            )
    return list(ordered)


def _map_ids(quad: Quad, convert: Callable[[str], str]) -> Quad:
    """Return `quad` with `convert` applied to each of its blank node ids."""

    def map_term(term: str) -> str:
        """Return `convert(term)` for a blank node id, and any other `term` unchanged."""
        return convert(term) if term.startswith(BLANK_PREFIX) else term

    subject, predicate, value, form, graph = quad
    value = map_term(value) if form is None else value
    return map_term(subject), predicate, value, form, graph and map_term(graph)


def _rename_quads(quads: Iterable[Quad], renames: Mapping[str, str]) -> Iterator[Quad]:
    """Yield `quads` with their blank node ids replaced according to `renames`."""
    return (_map_ids(quad, lambda id: renames.get(id, id)) for quad in quads)


def _get_sort_key(id: str) -> tuple[int, str]:
    """Return a key that sorts numbered blank node ids numerically, which is their file order."""
    return len(id), id


def _list_blank_node_ids(quads: Iterable[Quad]) -> list[str]:
    """List the blank node ids in `quads`, in order and with repetitions."""
    return [
        term
        for subject, _, value, form, graph in quads
        for term in (subject, value if form is None else None, graph)
        if term is not None and term.startswith(BLANK_PREFIX)
    ]


def _group_by_id(quads: Iterable[Quad]) -> dict[str, list[Quad]]:
    """Map each blank node id to the quads that contain it."""
    by_id = defaultdict(list)
    for quad in quads:
        for id in set(_list_blank_node_ids([quad])):
            by_id[id].append(quad)
    return by_id


def _compute_node_signatures(
    quads: list[Quad], is_excluded: Callable[[str], bool]
) -> dict[str, Signature]:
    """Map each blank node id that is not excluded to the signature of its quads."""
    by_id = _group_by_id(quads)
    return {id: compute_signature(by_id[id], id) for id in by_id if not is_excluded(id)}


def _group_components(quads: Iterable[Quad]) -> dict[str, list[Quad]]:
    """Return the distinct quads of each connected component, keyed by its first blank node."""
    parents: dict[str, str] = {}

    def find_root(id: str) -> str:
        """Return the root of `id` in the union-find forest `parents`, shortening the path."""
        while (parent := parents.setdefault(id, id)) != id:
            parents[id] = parents[parent]
            id = parent
        return id

    ids_by_quad = {quad: _list_blank_node_ids([quad]) for quad in quads}
    for ids in ids_by_quad.values():
        roots = set(map(find_root, ids))
        parents.update(dict.fromkeys(roots, min(roots, key=_get_sort_key)))
    components = defaultdict(list)
    for quad, ids in ids_by_quad.items():
        components[find_root(ids[0])].append(quad)
    return components
