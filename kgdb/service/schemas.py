"""Request and response schemas, from which the OpenAPI document is generated."""

from typing import Annotated, Any, Literal, NotRequired, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator, with_config
from typing_extensions import TypedDict

from kgdb.service import limits

Name = Annotated[
    str, Field(min_length=1, max_length=limits.NAME_CHARACTERS, description="An id or a name")
]
K = Annotated[int, Field(ge=1, le=limits.K, description="Number of links or nodes")]
Rows = Annotated[int, Field(ge=1, le=limits.ROWS, description="Maximum number of rows")]
Batch = Field(min_length=1, max_length=limits.BATCH)


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid")


class Triple(Request):
    head: Name
    relation: Name
    tail: Name


class Query(Request):
    """Two of head, relation and tail."""

    head: Name | None = None
    relation: Name | None = None
    tail: Name | None = None

    @model_validator(mode="after")
    def _require_two_columns(self) -> Self:
        """Raise `ValueError` unless exactly two of head, relation and tail are set."""
        if [self.head, self.relation, self.tail].count(None) != 1:
            raise ValueError("Give exactly two of head, relation and tail; the third is predicted")
        return self


class OneQuery(Query):
    k: K = 10


class NewNodeQuery(OneQuery):
    """The head or the tail is the new node's name, which is an endpoint of each edge."""

    relation: Name
    edges: Annotated[list[Triple], Batch]


class Queries(Request):
    queries: Annotated[list[Query], Batch]
    k: K = 10


class Triples(Request):
    triples: Annotated[list[Triple], Batch]


class Decision(Triple):
    reviewer: Annotated[str, Field(max_length=200, description="Stored as provenance")] = ""


class Withdrawal(Triple):
    verdict: Annotated[
        Literal["accepted", "rejected"] | None,
        Field(description="Fail if the link's current verdict is the other one"),
    ] = None


class Search(Request):
    q: Annotated[Name, Field(description="A case-insensitive substring of a name or an id")]
    k: K = 10


class Discovery(Request):
    n: Rows = 100
    relation: Name | None = None


class Listing(Request):
    limit: Rows = 100


class Likeness(Request):
    node: Name
    k: K = 10


class Surroundings(Listing):
    node: Name
    k: Annotated[int, Field(ge=0, le=limits.K, description="Number of predicted links")] = 10


class Problem(TypedDict):
    detail: str


class Status(TypedDict):
    status: str


class Node(TypedDict):
    id: str
    label: str | None


class SimilarNode(Node):
    similarity: float


class Point(Node):
    x: float
    y: float
    degree: int
    group: str


@with_config(extra="allow")
class Fact(TypedDict):
    """A triple's ids, and their labels if the graph has any."""

    head: str
    head_label: NotRequired[str | None]
    relation: str
    relation_label: NotRequired[str | None]
    tail: str
    tail_label: NotRequired[str | None]


class Scored(Fact):
    score: float | None
    probability: float | None
    caveat: NotRequired[Annotated[str | None, Field(description="Why not to rely on the link")]]


class Link(Scored):
    rank: int


class Checked(Scored):
    known: bool


@with_config(extra="allow")
class Reason(TypedDict):
    """Evidence for a link. Only a rule has `rule`, `confidence`, `support` and `pairs`."""

    rule: str | None
    text: str
    confidence: float | None
    support: int | None
    pairs: int | None
    path: list[Fact]


class SimilarFact(Fact):
    similarity: float


class Explanation(Checked):
    text: str
    cypher: str | None
    reasons: list[Reason]
    similar: list[SimilarFact]


class Neighbourhood(TypedDict):
    node: Node
    facts: list[Fact]
    more_facts: bool
    predicted: list[Link]


class Verdict(Fact):
    verdict: str | None
    changed: bool


class Review(Fact):
    verdict: str
    reviewed: str
    reviewer: str | None


class About(TypedDict):
    name: str
    model: str
    version: Annotated[str, Field(description="Changes when an updated model is loaded")]
    graph: str
    entities: int
    facts: int
    relations: list[Node]
    settings: dict[str, Any]
    probability_note: str
    allows_review: bool
    limits: dict[str, int]


class Quality(TypedDict):
    text: str
    backtest_text: Annotated[str, Field(description="Empty if the model has no backtest")]
    metrics: Annotated[dict[str, Any], Field(description="As from `kgdb evaluate --json`")]
