// Routes the URL fragment to a view, and dispatches keyboard shortcuts to it.

import { get } from "./api.js";
import { showExploreView } from "./explore.js";
import { showModelView } from "./model.js";
import { h, loadInto } from "./parts.js";
import { showReviewView } from "./review.js";
import { setUpSearch } from "./search.js";
import { storeTokenFromAddress } from "./token.js";

const VIEWS = new Map(Object.entries({ explore: showExploreView, review: showReviewView, model: showModelView }));
const main = document.querySelector("main"), searchBox = setUpSearch(document.querySelector("#search"));

function showCurrentView() {
  storeTokenFromAddress();
  const [requestedView, parameters] = location.hash.slice(1).split("?");
  const name = VIEWS.has(requestedView) ? requestedView : "explore";
  for (const tab of document.querySelectorAll("nav a")) tab.ariaCurrent = tab.hash === `#${name}`;
  loadInto(main, () => get("model"), (modelInfo) => {
    const container = h("div.view");
    document.querySelector("#model-name").textContent = modelInfo.name;
    document.title = `${modelInfo.name} · kgdb`;
    VIEWS.get(name)(container, Object.fromEntries(new URLSearchParams(parameters)), modelInfo);
    return container;
  });
}

addEventListener("hashchange", showCurrentView);
addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, select")) return;
  const keys = { "/": () => searchBox.focus(), ...main.querySelector(".queue, .reviewed")?.keys };
  const handler = keys[event.key.toLowerCase()];
  if (!handler) return;
  event.preventDefault();
  handler(event);
});
showCurrentView();
