"""Heuristics on the English names of tables and columns."""

import re
from collections import defaultdict
from collections.abc import Sequence
from enum import IntEnum

from kgdb.formats.tabular.schema import TRIPLE_COLUMN_NAMES, normalize_column_name

KEY_SUFFIXES = {"id", "key", "code", "no", "nr", "num", "number", "ref", "uuid", "sku", "pk", "fk"}
# As in ShipVia, created_by and ReportsTo.
PREPOSITIONS = {"via", "by", "to"}
ENDPOINT_WORDS = {*TRIPLE_COLUMN_NAMES["head"], *TRIPLE_COLUMN_NAMES["tail"]}
# Words that exports add to a table's name.
STOP_WORDS = {"tbl", "dim", "dbo", "public", "table", "data", "dataset", "export", "all", "nodes"}
SELF_REFERENCE_WORDS = {
    "parent", "previous", "prev", "next", "reports", "spouse", "father", "mother",
}  # fmt: skip
PERSON_ROLES = {
    "manager", "mgr", "boss", "supervisor", "mentor", "rep", "owner", "author", "assignee", "by",
    "follower", "followee", "followed", "following", "friend", "sender", "recipient",
}  # fmt: skip
PERSON_TABLES = {"employee", "emp", "staff", "worker", "person", "user", "member"}
# The kinds of things that act on others, and so are the heads of their pairs.
ACTOR_WORDS = {
    *PERSON_TABLES, "customer", "client", "student", "patient", "actor", "author", "artist",
    "player", "account", "store", "shop", "supplier", "vendor", "company", "drug", "compound",
    "order", "parent",
}  # fmt: skip
ITEM_WORDS = {"item", "product", "movie", "film", "book", "song", "track", "article", "business"}
IRREGULAR_PLURALS = {"people": "person", "children": "child"}
ABBREVIATIONS = {"dept": "department", "org": "organization", "acct": "account"}


class NameMatch(IntEnum):
    """How strongly a column's name suggests that it references a table, in increasing order."""

    NONE = 0
    # ShipVia and shippers; manager_id and employees.
    WEAK = 1
    # billing_customer_id and customers.
    SUFFIX = 2
    # The column has the name of the table's primary key.
    KEY_NAME = 3
    # customer_id and customers.
    TABLE_NAME = 4


def split_words(name: str) -> list[str]:
    """Split a snake_case, CamelCase or spaced name into case-folded words."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z\d])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    return re.findall(r"[^\W_]+", spaced.casefold())


def strip_key_affixes(column: str) -> list[str]:
    """Return the words of `column` without key affixes: ["ship", "region"] for ShipRegionID."""
    words = split_words(column)
    while words and words[-1] in KEY_SUFFIXES:
        words.pop()
    return words[1:] if len(words) > 1 and words[0] in ("id", "fk") else words


def has_key_affix(column: str) -> bool:
    """Return whether `column` ends in one of `KEY_SUFFIXES`, or starts with id or fk."""
    return strip_key_affixes(column) != split_words(column)


def is_id_column(column: str) -> bool:
    """Return whether `column` names an identifier, which postal_code and line_no need not."""
    return not {"id", "fk", "uuid", "ref"}.isdisjoint(split_words(column))


def is_serial_column(column: str) -> bool:
    """Return whether `column` is a code or a counter, such as line_no, rather than an id."""
    return has_key_affix(column) and not is_id_column(column)


def looks_like_foreign_key(column: str) -> bool:
    """Return whether `column` has a key affix or names a role."""
    return has_key_affix(column) or is_role_column(column)


def is_role_column(column: str) -> bool:
    """Return whether `column` names a role rather than a type: manager_id, source, user2_id."""
    last_word = "".join(strip_key_affixes(column)[-1:])
    is_numbered = has_key_affix(column) and _is_side_marker(last_word)
    role_words = SELF_REFERENCE_WORDS | PERSON_ROLES | PREPOSITIONS
    return is_endpoint_column(column) or is_numbered or last_word in role_words


def is_person_id_for_other_table(column: str, table_name: str) -> bool:
    """Return whether `column` is a person's id, such as user_id, and the table lists no people."""
    person_stems = set(map(_stem_word, PERSON_TABLES | {"customer"}))
    is_person_column = _stem_word("".join(strip_key_affixes(column))) in person_stems
    is_person_table = _stem_word(_split_table_name(table_name)[-1]) in person_stems
    return is_id_column(column) and is_person_column and not is_person_table


def is_endpoint_column(column: str) -> bool:
    """Return whether `column` names an edge's endpoint, such as source, to_id or :START_ID."""
    words = strip_key_affixes(column)
    without_node = [word for word in words if word != "node"]
    return "".join(without_node) in ENDPOINT_WORDS or "".join(words) in ENDPOINT_WORDS


def looks_like_primary_key(column: str, table_name: str) -> bool:
    """Return whether `column` is id, or is like customer_id or customerid in customers."""
    if has_key_affix(column):
        return not strip_key_affixes(column) or matches_table_name(column, table_name)
    return normalize_column_name(column).endswith("id") and matches_table_name(column, table_name)


def matches_table_name(column: str, table_name: str) -> bool:
    """Return whether `column`, without key affixes, has the same stem as `table_name`."""
    base_name = "".join(strip_key_affixes(column))
    stems = {_stem_word(base_name), _stem_word(base_name.removesuffix("id"))}
    return bool(base_name) and _stem_word("".join(_split_table_name(table_name))) in stems


def has_side_marker(column: str) -> bool:
    """Return whether `column` marks one side of a pair, as from_account, user1 and user_a do."""
    return any(map(_is_side_marker, split_words(column)))


def is_count_column(column: str) -> bool:
    """Return whether `column` is a plural, such as orders, so that its numbers are counts."""
    return not has_key_affix(column) and bool(re.search(r"[^su]s$", normalize_column_name(column)))


def is_table_mentioned(table_name: str, other_name: str) -> bool:
    """Return whether `table_name` is a word of `other_name`, as orders is of order_items."""
    stems = {_stem_word(word) for word in split_words(other_name)}
    return _stem_word("".join(_split_table_name(table_name))) in stems


def rate_name_match(
    column: str, table_name: str, key_column: str, *, is_self_reference: bool
) -> NameMatch:
    """Rate how strongly a column's name suggests that it references a table.

    Args:
        column: The name of the potential foreign key.
        table_name: The name of the target table.
        key_column: The name of the target's primary key.
        is_self_reference: Whether `column` belongs to the target itself.
    """
    if matches_table_name(column, table_name):
        return NameMatch.TABLE_NAME
    column_words, table_words = strip_key_affixes(column), _split_table_name(table_name)
    if not column_words:
        return NameMatch.NONE
    if normalize_column_name(column) == normalize_column_name(key_column) and has_key_affix(
        key_column
    ):
        return NameMatch.KEY_NAME
    words = [word for word in column_words if not _is_side_marker(word)]
    suffix_stems = {_stem_word("".join(words[start:])) for start in range(len(words))}
    key_stem = _stem_word("".join(strip_key_affixes(key_column)))
    if not suffix_stems.isdisjoint({_stem_word("".join(table_words)), key_stem or None}):
        return NameMatch.SUFFIX
    if is_self_reference and not SELF_REFERENCE_WORDS.isdisjoint(column_words):
        return NameMatch.SUFFIX
    is_person_table = _stem_word(table_words[-1]) in map(_stem_word, PERSON_TABLES)
    if column_words[-1] in PERSON_ROLES and is_person_table:
        return NameMatch.WEAK
    nouns = [word for word in words if word not in PREPOSITIONS]
    if nouns and len(nouns[-1]) > 2 and table_words[-1].startswith(_stem_word(nouns[-1])):
        return NameMatch.WEAK
    return NameMatch.NONE


def rank_endpoint(column: str, table_name: str = "") -> tuple[int, int, int, int, list[str]]:
    """Return the sort key that puts the head before the tail, whatever the columns' order.

    It uses words such as source and target, then the order of the words in `table_name`, then
    whether the column names an actor (customer, follower, citing), and then the alphabet.
    """
    words = strip_key_affixes(column) or [column]
    sides = (
        {*words, "".join(words)}.intersection(TRIPLE_COLUMN_NAMES[role])
        for role in ("head", "tail")
    )
    is_head, is_tail = map(bool, sides)
    table_stems = list(map(_stem_word, split_words(table_name)))
    stem = _stem_word(words[-1].removesuffix("id") or "id")
    is_mentioned = stem in table_stems and not is_role_column(column)
    mention_index = table_stems.index(stem) if is_mentioned else len(table_stems)
    if stem in map(_stem_word, ACTOR_WORDS):
        # A customer acts on an order, and either on anything else.
        activity = 0 if stem in map(_stem_word, PERSON_TABLES | {"customer"}) else 1
    else:
        activity = _rate_activity(words[-1])
    if words[-1] in ("follower", "sender"):
        activity = -1
    # The first word distinguishes citing_paper from cited_paper.
    modifier_activity = 0 if words[0] in ("parent", "follower") else _rate_activity(words[0])
    return is_tail - is_head, mention_index, activity, modifier_activity, [*words, column]


def _rate_activity(word: str) -> int:
    """Return 2 for a word such as citing, 4 for one such as cited, and otherwise 3."""
    return 2 if word.endswith(("er", "or", "ing")) else 3 + word.endswith(("ee", "ed"))


def find_side_pair(header: Sequence[str]) -> list[int]:
    """Return the indices of the head and tail in a pair such as gene1 and gene2, or [] if none."""
    groups = defaultdict(list)
    for index, column in enumerate(header):
        if has_side_marker(column):
            stem = tuple(word for word in split_words(column) if not _is_side_marker(word))
            groups[stem].append(index)
    pairs = [pair for pair in groups.values() if len(pair) == 2]
    if len(pairs) > 1:
        pairs = [pair for pair in pairs if is_id_column(header[pair[0]])]
    return (
        sorted(pairs[0], key=lambda index: rank_endpoint(header[index])) if len(pairs) == 1 else []
    )


def find_interaction_pair(header: Sequence[str]) -> list[int]:
    """Return the indices of the only columns such as user and item, or [] if there are no such."""
    words = ["".join(strip_key_affixes(column)) for column in header]
    actors, items = (
        [index for index, word in enumerate(words) if word in vocabulary]
        for vocabulary in (PERSON_TABLES | {"customer"}, ITEM_WORDS)
    )
    return actors + items if len(actors) == len(items) == 1 else []


def are_different_types(first: str, second: str) -> bool:
    """Return whether two columns name types (user_id, item_id), not roles (citing, cited)."""
    words = ["".join(strip_key_affixes(column)) for column in (first, second)]
    role_words = {"child", "neighbor", "neighbour", "winner", "loser", "buyer", "seller"}
    return (
        all(words)
        and words[0][:3] != words[1][:3]
        and words[0][-4:] != words[1][-4:]
        and not any(word in role_words or word.endswith(("ee", "ed", "ing")) for word in words)
        and not any(is_role_column(column) or has_side_marker(column) for column in (first, second))
    )


def derive_relation_name(column: str) -> str:
    """Return the relation name of a foreign key column: ship_region for ShipRegionID."""
    return "_".join(strip_key_affixes(column)) or column


def strip_numeric_suffix(table_name: str) -> str:
    """Return `table_name` without trailing digits and punctuation: orders for orders_2023."""
    return re.sub(r"[\W\d_]+$", "", table_name) or table_name


def _is_side_marker(word: str) -> bool:
    """Return whether `word` is one of `ENDPOINT_WORDS`, a single character or a number."""
    return word in ENDPOINT_WORDS or len(word) == 1 or word.isdigit()


def _split_table_name(table_name: str) -> list[str]:
    """Return the words other than stop words and numbers. The result is never empty."""
    words = split_words(table_name)
    content_words = [word for word in words if word not in STOP_WORDS and not word.isdigit()]
    return content_words or words or [table_name]


def _stem_word(word: str) -> str:
    """Return a stem that a singular, its plural and its abbreviation share.

    `word` is first looked up in `IRREGULAR_PLURALS` and `ABBREVIATIONS`. The stem need not be a
    word.
    """
    word = IRREGULAR_PLURALS.get(word) or ABBREVIATIONS.get(word) or word
    return re.sub(r"(?<=..)(ies|ie|[es]+)$", lambda match: "y" * match[0].startswith("i"), word)
