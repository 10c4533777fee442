// A node with its facts and predicted links, or the best links to start from.

import { get } from "./api.js";
import { drawNeighbourhood } from "./drawing.js";
import { showEvidence } from "./evidence.js";
import { formatCount, h, renderLinkButton, loadInto, renderNodeLink, renderNote, buildRoute, renderTriple, renderState } from "./parts.js";

const MAX_LISTED_FACTS = 100, MAX_DRAWN_FACTS = 14, PREDICTION_COUNT = 6, SIMILAR_NODE_COUNT = 6, SUGGESTED_LINK_COUNT = 8;

export const navigateToNode = (node) => (location.hash = buildRoute("explore", { node }));

export function showExploreView(container, { node }, model) {
  if (node == null) loadInto(container, () => get("discover", { n: 1000 }), (links) => renderStartView(model, links));
  else loadInto(container, () => get("neighbourhood", { node, limit: MAX_LISTED_FACTS, k: PREDICTION_COUNT }), renderNeighbourhood);
}

/** Select up to `limit` links round-robin by relation, so that no relation dominates. */
function selectRoundRobin(links, limit) {
  const relationCounts = new Map();
  const rankedLinks = links.map((link) => [link, relationCounts.set(link.relation, (relationCounts.get(link.relation) ?? 0) + 1).get(link.relation)]);
  const selected = new Set(rankedLinks.sort((a, b) => a[1] - b[1]).slice(0, limit).map(([link]) => link));
  return links.filter((link) => selected.has(link));
}

const renderStartView = (model, links) =>
  h("div.welcome", {},
    renderState("Search a node to see its facts and its missing links",
      renderNote(`${model.graph} has ${formatCount(model.entities)} nodes, ${formatCount(model.relations.length)} relations and ${formatCount(model.facts)} facts.`)),
    links.length > 0 && h("section.card", {}, h("h3", {}, "Or start from a likely link"),
      selectRoundRobin(links, SUGGESTED_LINK_COUNT).map((link) => renderLinkButton(link, () => navigateToNode(link.head)))));

const groupByDirection = (facts, id) => [...Map.groupBy(facts, (fact) => `${fact.head === id} ${fact.relation}`).values()];

function renderFactGroup([first, ...rest], id) {
  const end = first.head === id ? "tail" : "head";
  return h("li", {}, renderTriple(first, { around: id, linked: true }), rest.map((fact) => [", ", renderNodeLink(fact[end], fact[`${end}_label`])]));
}

function renderNeighbourhood({ node, facts, more_facts, predicted }) {
  const sidebar = h("aside.card"), similarNodes = h("div.chips");
  const drawn = groupByDirection(facts.slice(0, MAX_DRAWN_FACTS), node.id).flat();
  const drawing = drawNeighbourhood(node, drawn, predicted, { onNode: navigateToNode, onPrediction: showExplanation });
  const lists = [
    h("h1", {}, node.label ?? node.id),
    node.label && node.label !== node.id && renderNote(node.id),
    h("h3", {}, "Predicted links"),
    predicted.length
      ? h("div.predicted", {}, predicted.map((link) => renderLinkButton(link, () => showExplanation(link), node.id)))
      : renderNote("The model has no likely link to offer for this node."),
    h("h3", {}, more_facts ? `The first ${formatCount(facts.length)} facts` : "Facts"),
    facts.length
      ? h("ul.facts", {}, groupByDirection(facts, node.id).map((group) => renderFactGroup(group, node.id)))
      : renderNote("The database has no facts about this node."),
    similarNodes,
  ].filter(Boolean);

  function showLists() {
    drawing.choose(null);
    sidebar.replaceChildren(...lists);
  }

  function showExplanation(link) {
    const container = h("div"), button = h("button.back", { onclick: showLists }, `← ${node.label ?? node.id}`);
    drawing.choose(link);
    sidebar.replaceChildren(button, container);
    button.focus();
    showEvidence(container, link);
  }

  // A model without vectors has no similar nodes, so an error here is ignored.
  get("similar", { node: node.id, k: SIMILAR_NODE_COUNT }).then(
    (nodes) => nodes.length && similarNodes.append(h("h3", {}, "Similar nodes"), ...nodes.map(({ id, label }) => renderNodeLink(id, label))),
    () => {});
  showLists();
  const drawnSuffix = drawn.length < facts.length ? ` (${drawn.length} drawn)` : "";
  const legend = h("p.legend", {}, h("span.fact", {}, `fact${drawnSuffix}`), h("span.guess", {}, "predicted: click for its evidence"));
  return h("div.split", {}, h("section.card.stage", {}, drawing, legend), sidebar);
}
