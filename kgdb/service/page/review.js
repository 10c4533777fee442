// The queue of published links, to accept or reject by keyboard.

import { get, post } from "./api.js";
import { showEvidence } from "./evidence.js";
import { shortenName, formatCount, h, renderLinkButton, loadInto, renderNote, buildRoute, renderState, toTriple } from "./parts.js";

const QUEUE_SIZE = 50;

export function showReviewView(container, { relation }, model) {
  // State that persists across queue reloads: this session's verdicts and the last status message.
  const session = { decided: [], remark: "" };
  const reloadQueue = () =>
    loadInto(container, () => get("discover", { n: QUEUE_SIZE, relation }), (links) => renderQueue(links, relation, model, session, reloadQueue));
  reloadQueue();
}

function renderQueue(links, relation, model, session, reloadQueue) {
  const { decided } = session;
  const onchange = ({ target }) => (location.hash = buildRoute("review", target.selectedIndex ? { relation: target.value } : {}));
  const filter = h("select", { ariaLabel: "Relation", onchange }, h("option", {}, "All relations"),
    model.relations.map(({ id, label }) => h("option", { value: id, title: id, selected: id === relation }, shortenName(label ?? id))));

  const detail = h("div"), message = h("p.note", { role: "status" });
  const renderRow = (link) => renderLinkButton(link, () => selectLink(links.indexOf(link)));
  const rows = links.map(renderRow), list = h("div.links", {}, rows);
  const countVerdicts = (verdict) => formatCount(decided.filter((each) => each.verdict === verdict).length);
  let current = 0, isBusy = false;

  function selectLink(index) {
    current = Math.max(0, Math.min(index, links.length - 1));
    rows.forEach((row, position) => (row.ariaCurrent = position === current));
    rows[current].scrollIntoView({ block: "nearest" });
    showEvidence(detail, links[current]);
  }

  function showStatus(remark = "") {
    session.remark = remark;
    message.classList.toggle("failed", Boolean(remark));
    message.textContent = remark || (model.allows_review ? `${countVerdicts("accepted")} accepted, ${countVerdicts("rejected")} rejected`
      : "Read-only. To accept and reject links, start kgdb serve with --allow-review.");
  }

  /** POST a review action. Return the response body, or undefined on an error. */
  async function send(action, body, onError) {
    if (isBusy || !model.allows_review) return;
    isBusy = true;
    const result = await post(action, body).catch((error) => {
      // A response can be lost after the database has saved the verdict.
      showStatus(`${error.status >= 500 ? "Not confirmed" : "Not saved"}. ${error.message}`);
      onError?.(error);
    });
    isBusy = false;
    return result;
  }

  async function submitVerdict(action) {
    const link = links[current], result = link && (await send(action, toTriple(link)));
    if (!result) return;
    const index = links.indexOf(link), { verdict, changed } = result;
    // A verdict that was there already may be another reviewer's, and is not ours to undo.
    if (changed) decided.push({ verdict, link });
    links.splice(index, 1);
    rows.splice(index, 1)[0].remove();
    showStatus(changed ? "" : `That link was already ${verdict === "fact" ? "a fact" : verdict}.`);
    if (links.length) selectLink(index < current ? current - 1 : current);
    else reloadQueue();
  }

  async function undo() {
    if (!decided.length) return;
    const { link, verdict } = decided.at(-1);
    // Drop an entry that cannot be withdrawn (422), so that earlier entries can still be undone.
    const result = await send("withdraw", { ...toTriple(link), verdict }, ({ status }) => status === 422 && decided.pop());
    if (!result) return;
    decided.pop();
    if (result.verdict) return showStatus(`Not undone. The link stays ${result.verdict === "fact" ? "a fact" : result.verdict}.`);
    showStatus(result.changed ? "" : "That verdict was already withdrawn.");
    if (!links.length) return reloadQueue();
    links.splice(current, 0, link);
    rows.splice(current, 0, renderRow(link));
    list.replaceChildren(...rows);
    selectLink(current);
  }

  const accept = () => submitVerdict("accept"), reject = () => submitVerdict("reject");
  const action = (onclick, text, key) =>
    h(`button.${text.toLowerCase()}`, { onclick, disabled: !model.allows_review }, text, h("kbd", {}, key));
  // A key that is held down must not submit repeated verdicts.
  const ignoreKeyRepeat = (handler) => (event) => event.repeat || handler();
  showStatus(session.remark);
  if (!links.length) {
    const end = renderState("Nothing is left to review", renderNote("kgdb publish -n adds more links to the queue. A relation that did no better than chance needs --relation too."),
      h("div.buttons", {}, filter, action(undo, "Undo", "U"), message));
    end.classList.add("reviewed");
    return Object.assign(end, { keys: { u: ignoreKeyRepeat(undo) } });
  }

  const navigationHint = h("span.note", {}, h("kbd", {}, "J"), h("kbd", {}, "K"), " move");
  const view = h("div.split.queue", {},
    h("section.card.column", {}, h("div.buttons", {}, filter, navigationHint), list),
    h("section.card.column", {}, h("div.buttons", {},
      action(accept, "Accept", "A"), action(reject, "Reject", "R"), action(undo, "Undo", "U"), message), detail));
  const down = () => selectLink(current + 1), up = () => selectLink(current - 1);
  view.keys = { j: down, arrowdown: down, k: up, arrowup: up, a: ignoreKeyRepeat(accept), r: ignoreKeyRepeat(reject), u: ignoreKeyRepeat(undo) };
  selectLink(0);
  return view;
}
