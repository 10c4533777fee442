// Shared components and formatters. Text only ever enters the page as text nodes.

import { getToken, storeToken } from "./token.js";

const RETRY_MILLISECONDS = 2000;

/** Create an element from a tag with classes ("p.note"), its properties and its children. */
export function h(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  element.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const formatCount = (number) => number.toLocaleString("en");
export const formatPercent = (fraction) => (fraction < 0.005 && fraction > 0 ? "<1%" : `${Math.round(100 * fraction)}%`);
export const buildRoute = (view, parameters) => `#${view}?${new URLSearchParams(parameters)}`;
export const toTriple = ({ head, relation, tail }) => ({ head, relation, tail });
export const getLabel = (link, part) => link[`${part}_label`] ?? link[part];
export const renderNote = (text) => h("p.note", {}, text);

/** Return the last segment of a path or an IRI. */
export const shortenName = (name) => name.match(/^(?:\/|\w+:\/\/).*[/#]([^/#]+)$/)?.[1] ?? name;

export const renderNodeLink = (id, label) => h("a", { href: buildRoute("explore", { node: id }), title: id }, label ?? id);

/** Render a triple. The node with the id `around` is replaced by an arrow. */
export function renderTriple(link, { around, linked } = {}) {
  const end = (part) => (linked ? renderNodeLink(link[part], link[`${part}_label`]) : h("b", {}, getLabel(link, part)));
  const relation = (text) => h("span.relation", { title: link.relation }, text);
  const name = shortenName(getLabel(link, "relation"));
  const parts =
    link.head === around ? [relation(`${name} →`), " ", end("tail")]
    : link.tail === around ? [relation(`← ${name}`), " ", end("head")]
    : [end("head"), " ", relation(name), " ", end("tail")];
  return h("span.sentence", {}, parts);
}

export function renderProbability({ probability, score, caveat }) {
  if (caveat) return h("span.chance.caveat", { title: `This relation's links did ${caveat}` }, h("small", {}, "chance level"), probability != null && formatPercent(probability));
  if (probability == null) return h("span.chance", { title: "Score: there is no probability" }, score.toFixed(2));
  const bar = h("span.bar", {}, h("span", { style: `width: ${100 * probability}%` }));
  return h("span.chance", { title: "Probability" }, bar, formatPercent(probability));
}

export const renderLinkButton = (link, onclick, around) =>
  h("button.row", { onclick }, renderTriple(link, { around }), renderProbability(link));

export const renderState = (title, ...rest) => h("div.state", {}, h("h2", {}, title), rest);

/** Fill `container` with `render(await fetchData())`, or with a loading or error state. */
export async function loadInto(container, fetchData, render, isRetry = false) {
  const attempt = (container.attempt = Symbol());
  const isCurrent = () => container.attempt === attempt && container.isConnected;
  if (!isRetry) container.replaceChildren(h("div.state.loading", { role: "status" }, h("span.spinner"), "Loading…"));
  try {
    const result = await fetchData();
    if (isCurrent()) container.replaceChildren(...[render(result)].flat().filter(Boolean));
  } catch (error) {
    if (!isCurrent()) return;
    container.replaceChildren(renderError(error, () => loadInto(container, fetchData, render)));
    if (error.status === 503) setTimeout(() => isCurrent() && loadInto(container, fetchData, render, true), RETRY_MILLISECONDS);
  }
}

function renderError({ status, message }, retry) {
  if (status === 401) {
    const input = h("input", { type: "password", ariaLabel: "Token", required: true, pattern: "[!-~]+" });
    const onsubmit = (event) => {
      event.preventDefault();
      storeToken(input.value);
      retry();
    };
    queueMicrotask(() => input.focus());
    const hint = "Open the address that kgdb serve printed, or enter its token or the value of KGDB_TOKEN.";
    return renderState("This service needs its token", renderNote(getToken() ? `${message} ${hint}` : hint),
      h("form.buttons", { onsubmit }, input, h("button.primary", {}, "Continue")));
  }
  const title = { 404: "Not found", 503: "Waiting for the service" }[status] ?? "That did not work";
  const retryControl = status === 503 ? renderNote("This page keeps trying.") : status !== 404 && h("button", { onclick: retry }, "Try again");
  return h("div.state.error", { role: "alert" }, h("h2", {}, title), h("p", {}, message), retryControl);
}
