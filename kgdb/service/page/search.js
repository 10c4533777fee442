// The search box, with suggestions as one types.

import { get } from "./api.js";
import { navigateToNode } from "./explore.js";
import { h, renderNote } from "./parts.js";

const DEBOUNCE_MILLISECONDS = 120;

export function setUpSearch(form) {
  const input = form.querySelector("input"), list = form.querySelector("#matches");
  let matches = [], current = 0, lastQuery = "", timer;

  function setListContent(...children) {
    list.replaceChildren(...children);
    list.hidden = !children.length;
    input.ariaExpanded = !list.hidden;
  }

  function openNode({ id }) {
    input.value = "";
    input.blur();
    navigateToNode(id);
  }

  function renderMatches() {
    setListContent(...matches.map((match, index) =>
      h("div.row", { id: `match-${index}`, role: "option", ariaSelected: index === current, onclick: () => openNode(match) },
        match.label ?? match.id, match.label && match.label !== match.id && h("small", {}, match.id))));
    input.setAttribute("aria-activedescendant", `match-${current}`);
  }

  async function search() {
    const text = input.value.trim();
    let results = [], errorMessage = `No node is called “${text}”.`;
    if (text) results = await get("search", { q: text }).catch((error) => ((errorMessage = error.message), []));
    if (text !== input.value.trim()) return false;
    [matches, current, lastQuery] = [results, 0, text];
    if (text && !results.length) setListContent(renderNote(errorMessage));
    else renderMatches();
    return true;
  }

  input.oninput = () => {
    clearTimeout(timer);
    timer = setTimeout(search, DEBOUNCE_MILLISECONDS);
  };
  input.onkeydown = (event) => {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.key === "Escape") input.blur();
    if (!step || !matches.length) return;
    event.preventDefault();
    current = (current + step + matches.length) % matches.length;
    renderMatches();
  };
  input.onblur = () => setListContent();
  // The box keeps its focus, or the list would close before a click lands.
  list.onmousedown = (event) => event.preventDefault();
  form.onsubmit = async (event) => {
    event.preventDefault();
    clearTimeout(timer);
    const isFresh = (lastQuery === input.value.trim() && matches.length) || (await search());
    if (isFresh && matches.length) openNode(matches[current]);
  };
  return input;
}
