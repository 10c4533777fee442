"""The atoms of logical rules, written with entity and relation names."""

from typing import NamedTuple


class Variable(str):
    """A logical variable. Any other string in an atom is an entity id."""


type Term = str


class Atom(NamedTuple):
    """A triple pattern whose head and tail are variables or entity ids."""

    head: Term
    relation: str
    tail: Term


class UnaryAtom(NamedTuple):
    """States that the attribute `name` of `subject` is `value`, or its type if `name` is None."""

    subject: Term
    name: str | None
    value: str
