// The Topics view: the tree of retained messages. Only the expanded branches are loaded.

import { actionGroup, confirmDialog } from "../shared/actions.js";
import * as api from "../shared/api.js";
import { card, emptyState, icon, payload, tag } from "../shared/components.js";
import { h, render } from "../shared/dom.js";
import * as format from "../shared/format.js";
import { messageFacts, publishForm, subscribeForm } from "./topics-messages.js";

const PAGE_SIZE = 50;
const MAX_CHILDREN = 5000;
const DETAIL_BYTES = 64_000;

export function topicsView(query, { site }) {
  const prefixes = site.split("/").map((_, index, levels) => levels.slice(0, index + 1).join("/"));
  // The expanded branches (null is the root), each with the number of children to show.
  const open = new Map([null, ...prefixes].map((topic) => [topic, PAGE_SIZE]));
  let selected = null;
  let found = null; // The last search's result. A search is too costly to repeat at every poll.

  const tree = h("div.tree");
  const detail = h("div.stack");
  const actions = actionGroup();
  const search = h("input.mono", {
    type: "search",
    placeholder: `Find: ${site}/+/state`,
    "aria-label": "Find retained topics",
  });
  const onsubmit = (event) => {
    event.preventDefault();
    actions.run(find);
  };
  search.oninput = () => search.value || actions.run(find);

  const refresh = api.refresher(() => Promise.all([found ? null : loadBranch(null), loadSelected()]), draw);

  async function loadBranch(parent) {
    const branch = await api.get("topics", { parent, limit: open.get(parent) });
    const opened = branch.levels.filter((level) => level.branches && open.has(level.topic));
    await Promise.all(opened.map(async (level) => (level.below = await loadBranch(level.topic))));
    return { parent, ...branch };
  }

  async function loadSelected() {
    return (
      selected && (await api.get("retained", { filter: selected, payload_bytes: DETAIL_BYTES })).messages[0]
    );
  }

  async function find() {
    const filter = search.value;
    found = filter ? { filter, ...(await api.get("retained", { filter, limit: PAGE_SIZE })) } : null;
    await refresh();
  }

  const change = (action) => () => (action(), refresh().catch(() => {}));
  const select = (topic) => async () => {
    await change(() => (selected = topic))();
    detail.scrollIntoView({ block: "nearest" });
  };

  const clear = (filter) => () =>
    actions.run(async () => {
      const { total } = await api.get("retained", { filter, limit: 0 });
      const what = format.plural(total, "retained message");
      const advice = `This clears ${filter}. A device's retained messages are cleared in the cloud too.`;
      if (!(await confirmDialog({ question: `Clear ${what}?`, detail: advice, verb: "Clear" }))) return "";
      const { cleared } = await api.remove("retained", { filter });
      await find();
      return `Cleared ${format.plural(cleared, "retained message")}.`;
    });

  function draw([root, message]) {
    if (found) render(tree, matches());
    else if (root)
      render(
        tree,
        root.total
          ? branch(root)
          : emptyState("Nothing is retained", "A device's status and state appear here."),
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
    const showMore = change(() => open.set(parent, Math.min(MAX_CHILDREN, 4 * levels.length)));
    const hidden = total - levels.length;
    const more =
      levels.length < MAX_CHILDREN
        ? h("button.quiet", { onclick: showMore }, `Show more of ${format.number(hidden)}`)
        : "Find the rest by filter.";
    return h("ul", levels.map(node), hidden > 0 && h("li.more", more));
  }

  function node({ level, topic, branches, count, message, below }) {
    const name = h("span.level", level || h("i", "(empty)"));
    const toggle = change(() => open.delete(topic) || open.set(topic, PAGE_SIZE));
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
    const attributes = {
      "aria-current": message.topic === selected && "true",
      onclick: select(message.topic),
    };
    const expiry = message.expiry_s != null && tag("neutral", format.duration(message.expiry_s));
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
      return emptyState(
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

  const subscriber = subscribeForm(`${site}/#`);
  const left = h(
    "section.card.flush",
    h("form.toolbar", { onsubmit }, h("h1", "Retained"), search),
    actions.note,
    tree,
  );
  const right = h(
    "div.stack",
    card("Message", detail),
    card("Subscribe", subscriber.element),
    card("Publish", publishForm()),
  );
  return { element: h("div.columns", left, right), refresh, close: subscriber.stop };
}
