// Topics: the tree of retained messages, of which only the open branches are ever loaded.

import * as api from "./api.js";
import { h, render } from "./dom.js";
import * as format from "./format.js";
import { listener, messageFacts, publisher } from "./messages.js";
import { card, confirmed, empty, icon, payload, report, tag } from "./parts.js";

const PAGE = 50;
const MOST_SHOWN = 5000;
const DETAIL_BYTES = 64_000;

export function topicsView(query, { site }) {
  const prefixes = site.split("/").map((_, index, levels) => levels.slice(0, index + 1).join("/"));
  const open = new Map([null, ...prefixes].map((topic) => [topic, PAGE])); // How many levels each branch shows.
  let chosen = null;
  let found = null; // The answer to a search, which is too costly to repeat every second.

  const tree = h("div.tree");
  const detail = h("div.stack");
  const outcome = h("p.outcome", { role: "status" });
  const search = h("input.mono", {
    type: "search",
    placeholder: `Find: ${site}/+/state`,
    "aria-label": "Find retained topics",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    report(outcome, find);
  };
  search.oninput = () => search.value || report(outcome, find);

  const refresh = api.refresher(() => Promise.all([found ? null : loadBranch(null), loadChosen()]), draw);

  async function loadBranch(parent) {
    const branch = await api.get("topics", { parent, limit: open.get(parent) });
    const opened = branch.levels.filter((level) => level.branches && open.has(level.topic));
    await Promise.all(opened.map(async (level) => (level.below = await loadBranch(level.topic))));
    return { parent, ...branch };
  }

  async function loadChosen() {
    return chosen && (await api.get("retained", { filter: chosen, payload_bytes: DETAIL_BYTES })).messages[0];
  }

  async function find() {
    const filter = search.value;
    found = filter ? { filter, ...(await api.get("retained", { filter, limit: PAGE })) } : null;
    await refresh();
  }

  const change = (action) => () => report(outcome, () => (action(), refresh()));
  const choose = (topic) => async () => {
    await change(() => (chosen = topic))();
    detail.scrollIntoView({ block: "nearest" });
  };

  const clear = (filter) => () =>
    report(outcome, async () => {
      const { total } = await api.get("retained", { filter, limit: 0 });
      const what = format.plural(total, "retained message");
      const advice = `This clears ${filter}. What belongs to a device is cleared in the cloud too.`;
      if (!(await confirmed(`Clear ${what}?`, advice, "Clear"))) return "";
      const { cleared } = await api.remove("retained", { filter });
      await find();
      return `Cleared ${format.plural(cleared, "retained message")}.`;
    });

  function draw([root, message]) {
    if (found) render(tree, matches());
    else if (root)
      render(
        tree,
        root.total ? branch(root) : empty("Nothing is retained", "A device's status and state appear here."),
      );
    if (!message) return render(detail, h("p.faint", "Choose a topic to see its payload and properties."));
    const button = h("button", { onclick: clear(message.topic) }, "Clear");
    render(
      detail,
      h("div.row", h("code.topic.grow", message.topic), button),
      h("div.block", payload(message)),
      messageFacts(message),
    );
  }

  function branch({ parent, total, levels }) {
    const showMore = change(() => open.set(parent, Math.min(MOST_SHOWN, 4 * levels.length)));
    const left = total - levels.length;
    const more =
      levels.length < MOST_SHOWN
        ? h("button.quiet", { onclick: showMore }, `Show more of ${format.number(left)}`)
        : "Find the rest by filter.";
    return h("ul", levels.map(node), left > 0 && h("li.more", more));
  }

  function node({ level, topic, branches, count, message, below }) {
    const name = h("span.level", level || h("i", "(empty)"));
    const toggle = change(() => open.delete(topic) || open.set(topic, PAGE));
    const total = count != null && h("small", format.number(count));
    const folder = h(
      "button.node",
      { "aria-expanded": String(Boolean(below)), onclick: toggle },
      icon("chevron"),
      name,
      total,
    );
    const clearAll = h(
      "button.quiet.clear",
      { "aria-label": `Clear ${topic}/#`, onclick: clear(`${topic}/#`) },
      "Clear",
    );
    return h(
      "li",
      { key: level },
      branches && h("div.branch", folder, clearAll),
      message && leaf(level, message),
      below && branch(below),
    );
  }

  function leaf(label, message) {
    const attributes = { "aria-current": message.topic === chosen && "true", onclick: choose(message.topic) };
    const expiry = message.expiry_s != null && tag("plain", format.duration(message.expiry_s));
    return h(
      "button.node.leaf",
      attributes,
      h("span.level", label || h("i", "(empty)")),
      h("span.preview", payload(message)),
      expiry,
      h("small", `QoS\u00a0${message.qos}`),
    );
  }

  function matches() {
    const { filter, total, messages } = found;
    if (!total)
      return empty(
        "No retained topic matches",
        "In a filter, + stands for one level and # for all the rest.",
      );
    const count =
      format.plural(total, "topic") +
      (total > messages.length ? `; the first ${messages.length} are shown` : "");
    const head = h(
      "div.row.found",
      h("small.grow", count),
      h("button", { onclick: clear(filter) }, "Clear all"),
    );
    return [
      head,
      h(
        "ul",
        messages.map((message) => h("li", { key: message.topic }, leaf(message.topic, message))),
      ),
    ];
  }

  const live = listener(`${site}/#`);
  const left = h(
    "section.card.flush",
    h("form.toolbar", { onsubmit }, h("h1", "Retained"), search),
    outcome,
    tree,
  );
  const right = h(
    "div.stack",
    card("Message", detail),
    card("Subscribe", live.element),
    card("Publish", publisher(refresh)),
  );
  return { element: h("div.columns", left, right), refresh, close: live.stop };
}
