// The model's quality, and a map of its embeddings.

import { get } from "./api.js";
import { drawScatterPlot } from "./drawing.js";
import { navigateToNode } from "./explore.js";
import { shortenName, formatCount, h, loadInto, renderNote, formatPercent } from "./parts.js";

const COLOURS = ["#1f66b3", "#e08214", "#1b9e77", "#c2386f", "#7561b8", "#8c6d31", "#39b3d7"], DEFAULT_COLOUR = "#b4bcc6";

export function showModelView(container, _, modelInfo) {
  const metricsPanel = h("div"), map = h("section.card.stage");
  container.replaceChildren(h("div.split", {}, map,
    h("aside.card", {}, h("h1", {}, modelInfo.name), renderNote(`${modelInfo.model}, on ${formatCount(modelInfo.facts)} facts of ${modelInfo.graph}`), metricsPanel)));
  loadInto(metricsPanel, () => get("model/quality"), (report) => renderQuality(report, modelInfo));
  loadInto(map, () => get("model/map"), (points) => renderEmbeddingMap(points, modelInfo));
}

function renderQuality({ text, backtest_text, metrics }, modelInfo) {
  const renderTile = (key, title, format) =>
    h("div.tile", {}, h("b", {}, format(metrics[key])), title, h("small", {}, `popularity: ${format(metrics.popularity[key])}`));
  const labels = new Map(modelInfo.relations.map(({ id, label }) => [id, label]));
  const renderCells = (tag, texts) => texts.map((each) => h(tag, {}, each));
  const renderRow = (each) => h("tr", { title: each.relation },
    renderCells("td", [shortenName(labels.get(each.relation) ?? each.relation), formatCount(each.queries / 2), each.mrr.toFixed(3), formatPercent(each["hits@10"])]));
  const { backtest } = metrics;
  const renderBacktestRow = ({ relation, held_out, model, chance, method, ...baselines }) => {
    const precisions = Object.values(baselines);
    const name = [shortenName(labels.get(relation) ?? relation), method !== "model" && h("small", {}, method === "chance" ? " (chance level)" : ` (uses ${method})`)];
    return h("tr", { title: relation },
      renderCells("td", [name, formatCount(held_out), formatPercent(model), precisions.length ? formatPercent(Math.max(...precisions)) : "", formatPercent(chance)]));
  };
  return [
    h("div.tiles", {}, renderTile("mrr", "MRR", (mrr) => mrr.toFixed(3)), renderTile("hits@1", "first", formatPercent), renderTile("hits@10", "in the top ten", formatPercent)),
    h("p", {}, text),
    h("table", {}, h("tr", {}, renderCells("th", ["Relation", "Facts", "MRR", "Top ten"])),
      metrics.by_relation.toSorted((a, b) => b.queries - a.queries).map(renderRow)),
    backtest_text && h("section.backtest", {},
      h("h3", {}, "Precision of new links"),
      h("p", {}, backtest_text),
      backtest.by_relation.length > 0 && [
        h("table", {}, h("tr", {}, renderCells("th", ["Relation", "Links", "Model", "Baseline", "Chance"])),
          backtest.by_relation.toSorted((a, b) => b.held_out - a.held_out).map(renderBacktestRow)),
        renderNote("Each relation is measured on as many links as it has held-out facts. Baseline is the best of the baselines."),
      ]),
    renderNote(modelInfo.probability_note),
  ];
}

function renderEmbeddingMap(points, modelInfo) {
  const pointsByGroup = Map.groupBy(points, (point) => point.group);
  const groups = [...pointsByGroup.keys()].sort((a, b) => pointsByGroup.get(b).length - pointsByGroup.get(a).length).slice(0, COLOURS.length);
  const getColour = (group) => COLOURS[groups.indexOf(group)] ?? DEFAULT_COLOUR;
  const subject = points.length < modelInfo.entities ? `The ${formatCount(points.length)} best-connected nodes` : "All nodes";
  return [
    drawScatterPlot(points, getColour, navigateToNode),
    h("p.legend", {}, groups.map((group) => h("span.group", { style: `--colour: ${getColour(group)}`, title: group }, group.replace(/\S+$/, shortenName)))),
    renderNote(`${subject}, placed by t-SNE: neighbours are alike, but long distances mean little. Click one to explore it.`),
  ];
}
