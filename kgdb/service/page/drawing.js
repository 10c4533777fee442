// Graph drawings, by Cytoscape.js.

import { shortenName, h, getLabel, formatPercent } from "./parts.js";

const TEXT_COLOUR = "#1c2530", EDGE_LABEL_COLOUR = "#5b6673", FACT_COLOUR = "#a3afbd", MAIN_NODE_COLOUR = "#1f66b3", PREDICTION_COLOUR = "#c2570c";
const LABEL_STYLE = { "font-family": "system-ui, sans-serif", "text-wrap": "ellipsis", label: "data(label)" };
const LABEL_BACKGROUND = { "text-background-color": "#fff", "text-background-opacity": 1, "text-background-padding": 2 };
const STYLE = [
  { selector: "node", style: { ...LABEL_STYLE, ...LABEL_BACKGROUND, width: 18, height: 18, "background-color": "#6f9fd0", color: TEXT_COLOUR,
    "font-size": 14, "text-max-width": 150, "text-valign": "bottom", "text-margin-y": 6 } },
  { selector: "node.above", style: { "text-valign": "top", "text-margin-y": -6 } },
  { selector: "node.guess", style: { "background-color": "#fff", "border-width": 3, "border-color": PREDICTION_COLOUR } },
  { selector: "node.main", style: { width: 34, height: 34, "background-color": MAIN_NODE_COLOUR, "font-size": 16, "font-weight": 600 } },
  { selector: "edge", style: { ...LABEL_STYLE, ...LABEL_BACKGROUND, width: 1.5, "line-color": FACT_COLOUR, "target-arrow-color": FACT_COLOUR, color: EDGE_LABEL_COLOUR,
    "target-arrow-shape": "triangle", "curve-style": "bezier", "control-point-step-size": 46, "font-size": 12,
    "text-max-width": 150, "text-rotation": "autorotate", "text-events": "yes" } },
  { selector: "edge.guess", style: { width: "data(width)", "line-style": "dashed", "line-color": PREDICTION_COLOUR,
    "target-arrow-color": PREDICTION_COLOUR, color: PREDICTION_COLOUR } },
  { selector: "edge.chosen", style: { "underlay-color": PREDICTION_COLOUR, "underlay-opacity": 0.16, "underlay-padding": 9, "font-weight": 700 } },
  { selector: "node.dot", style: { width: "data(size)", height: "data(size)", "background-color": "data(colour)",
    "background-opacity": 0.8, label: "", "text-background-opacity": 0.8, "text-margin-y": 2 } },
  { selector: "node.dot.named, node.dot.pointed", style: { label: "data(label)", "font-size": 13, "z-index": 2 } },
];

/** Create an element that initializes Cytoscape when attached and destroys it when detached. */
function createGraphElement(description, buildElements, initialize, options = {}) {
  const element = h("div.drawing", { role: "img", ariaLabel: description });
  const observer = new ResizeObserver(() => {
    if (!element.isConnected) {
      observer.disconnect();
      element.graph?.destroy();
      return;
    }
    if (!element.graph) {
      const elements = buildElements(element.clientWidth, element.clientHeight);
      element.graph = cytoscape({ container: element, elements, style: STYLE, layout: { name: "preset" },
        minZoom: 0.2, maxZoom: 8, autounselectify: true, boxSelectionEnabled: false, ...options });
      initialize(element.graph);
    }
    element.graph.resize().fit(24);
  });
  observer.observe(element);
  return element;
}

function addClickHandler(graph, selector, handler) {
  graph.on("tap", selector, ({ target }) => handler(target));
  graph.on("mouseover mouseout", selector, ({ type, target }) => {
    graph.container().style.cursor = type === "mouseover" ? "pointer" : "";
    target.toggleClass("pointed", type === "mouseover");
  });
}

// The prefix keeps a node's id apart from those that Cytoscape gives to edges.
const toElementId = (id) => `node:${id}`;
const createNode = (id, label, x, y, classes) => ({ data: { id: toElementId(id), node: id, label: label ?? id }, position: { x, y }, classes });

function createEdge(link, isPrediction) {
  const probabilityText = isPrediction && link.probability != null ? ` ${formatPercent(link.probability)}` : "";
  const label = shortenName(getLabel(link, "relation")) + (link.caveat ? " (chance level)" : probabilityText);
  const data = { source: toElementId(link.head), target: toElementId(link.tail), label, link, width: 1.2 + 2.3 * (link.probability ?? 0) };
  return { data, classes: isPrediction ? "guess" : "" };
}

/** Draw a node surrounded by its facts and predicted links. */
export function drawNeighbourhood(centre, facts, predictions, { onNode, onPrediction }) {
  const buildElements = (width, height) => {
    const neighbours = new Map();
    for (const link of [...predictions, ...facts]) {
      const end = link.head === centre.id ? "tail" : "head";
      if (link[end] !== centre.id) neighbours.set(link[end], [link[`${end}_label`], predictions.includes(link)]);
    }
    const radiusX = Math.max(260, width / 2 - 90), radiusY = Math.max(220, height / 2 - 55);
    const ring = [...neighbours].map(([id, [label, isPrediction]], index) => {
      // Predictions are centred on the right, beside their list.
      const angle = (2 * Math.PI * (index - (predictions.length - 1) / 2)) / neighbours.size;
      const classes = [isPrediction && "guess", Math.sin(angle) < -0.01 && "above"].filter(Boolean);
      return createNode(id, label, radiusX * Math.cos(angle), radiusY * Math.sin(angle), classes);
    });
    const centreNode = createNode(centre.id, centre.label, 0, 0, "main");
    return [centreNode, ...ring, ...facts.map((link) => createEdge(link, false)), ...predictions.map((link) => createEdge(link, true))];
  };
  const element = createGraphElement("The node's facts and predicted links", buildElements, (graph) => {
    addClickHandler(graph, "node", (target) => onNode(target.data("node")));
    addClickHandler(graph, "edge.guess", (target) => onPrediction(target.data("link")));
  }, { maxZoom: 2 });
  element.choose = (link) => element.graph?.edges().forEach((each) => void each.toggleClass("chosen", each.data("link") === link));
  return element;
}

/** Draw a link from left to right, with up to two supporting paths above and below it. */
export function drawPaths(link, paths) {
  const buildElements = (width) => {
    const span = Math.max(320, width - 170), nodes = new Map(), edges = new Map();
    nodes.set(link.tail, createNode(link.tail, link.tail_label, span, 0, "main"));
    nodes.set(link.head, createNode(link.head, link.head_label, 0, 0, "main"));
    let y = 75;
    for (const path of paths) {
      const newNodes = new Map();
      for (const step of path) {
        edges.set(JSON.stringify([step.head, step.relation, step.tail]), createEdge(step, false));
        for (const end of ["head", "tail"]) if (!nodes.has(step[end])) newNodes.set(step[end], step[`${end}_label`]);
      }
      if (!newNodes.size) continue;
      y = -y;
      [...newNodes].forEach(([id, label], index) =>
        nodes.set(id, createNode(id, label, (span * (index + 1)) / (newNodes.size + 1), y, y < 0 ? "above" : "")));
    }
    return [...nodes.values(), ...edges.values(), createEdge(link, true)];
  };
  return createGraphElement("The link and the facts that speak for it", buildElements, () => {},
    { maxZoom: 1.1, userZoomingEnabled: false, userPanningEnabled: false });
}

/** Draw points with coordinates in [0, 1]. Where labels would overlap, the earlier point has one. */
export function drawScatterPlot(points, getColour, onNode) {
  const buildElements = (width, height) => {
    const labelledPositions = [];
    return points.map(({ id, label, x, y, group, degree }) => {
      const dot = createNode(id, label, x * width, y * height, ["dot"]), position = dot.position;
      Object.assign(dot.data, { colour: getColour(group), size: 4 + 1.5 * Math.log1p(degree) });
      if (labelledPositions.every((other) => Math.abs(other.x - position.x) > 150 || Math.abs(other.y - position.y) > 55)) {
        labelledPositions.push(position);
        dot.classes.push("named");
      }
      return dot;
    });
  };
  return createGraphElement("A map of the embeddings", buildElements,
    (graph) => addClickHandler(graph, "node", (target) => onNode(target.data("node"))), { autoungrabify: true });
}
