// The explanation of a predicted link.

import { get } from "./api.js";
import { drawPaths } from "./drawing.js";
import { renderProbability, formatCount, h, loadInto, renderNote, formatPercent, renderTriple, toTriple } from "./parts.js";

const MAX_DRAWN_PATHS = 2;

export function showEvidence(container, link) {
  loadInto(container, () => get("explain", toTriple(link)), renderEvidence);
}

function renderEvidence(explanation) {
  const containsNode = (path, id) => path.some((step) => step.head === id || step.tail === id);
  const paths = explanation.reasons.map(({ path }) => path).filter((path) => containsNode(path, explanation.head) && containsNode(path, explanation.tail));
  return h("article.evidence", {},
    h("div.claim", {}, h("h2", {}, renderTriple(explanation, { linked: true })), renderProbability(explanation)),
    explanation.known && renderNote("This is a known fact."),
    explanation.caveat && h("p.note.warning", {}, `The links of this relation did ${explanation.caveat}.`),
    paths.length > 0 && drawPaths(explanation, paths.slice(0, MAX_DRAWN_PATHS)),
    explanation.reasons.length
      ? [h("h3", {}, "Supporting evidence"), h("ol.reasons", {}, explanation.reasons.map(renderReason))]
      : renderNote("No rule predicts this link: its score comes from the embedding alone."),
    explanation.similar.length > 0 && [h("h3", {}, "Similar facts"), h("ul", {}, explanation.similar.map(renderSimilarFact))],
    explanation.cypher && h("details", {}, h("summary", {}, "Cypher for this evidence"), h("pre", {}, explanation.cypher)));
}

// A reason from a feature plug-in other than rules has only `text` and `path`; the rest is null.
const renderReason = ({ rule, text, path, confidence, support, pairs }) =>
  h("li", { title: rule ?? text },
    h("div", {},
      (rule === null || !path.length) && (rule ?? text),
      path.map((step) => h("div", {}, renderTriple(step, { linked: true })))),
    rule !== null && h("small", {}, h("b", {}, formatPercent(confidence)), `holds for ${formatCount(support)} of ${formatCount(pairs)}`));

const renderSimilarFact = (fact) =>
  h("li.row", {}, renderTriple(fact, { linked: true }), h("small", { title: "Similarity" }, fact.similarity.toFixed(2)));
