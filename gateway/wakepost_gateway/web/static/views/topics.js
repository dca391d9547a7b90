// The Topics view: the tree of retained messages. Only the expanded branches are loaded.

import { actionGroup, confirmDialog } from "../shared/actions.js";
import * as api from "../shared/api.js";
import { breakable, card, emptyState, icon, limitedState, payload, saveInUrl, searchBox, tag } from "../shared/components.js";
import { h, render } from "../shared/dom.js";
import * as format from "../shared/format.js";
import { messageFacts, publishForm, subscribeForm } from "./topics-messages.js";

const PAGE_SIZE = 50;
const MAX_CHILDREN = 5000;
const DETAIL_BYTES = 64_000;

export function topicsView(query, { site, rights }) {
  const prefixes = site.split("/").map((_, index, levels) => levels.slice(0, index + 1).join("/"));
  // The expanded branches (null is the root), each with the number of children to show.
  const open = new Map(history.state?.open ?? [null, ...prefixes].map((topic) => [topic, PAGE_SIZE]));
  let selected = query.topic;
  let matchesShown = PAGE_SIZE;

  const tree = h("div.tree");
  const detail = h("div.stack");
  const actions = actionGroup();
  const search = searchBox("Find by name or filter", query.search);
  search.oninput = change(() => (matchesShown = PAGE_SIZE));

  const load = () => Promise.all([search.value.trim() ? loadMatches() : loadBranch(null), loadSelected()]);
  const refresh = api.refresher(load, draw);

  async function loadBranch(parent) {
    const branch = await api.get("topics", { parent, limit: open.get(parent) });
    const opened = branch.levels.filter((level) => level.branches && open.has(level.topic));
    await Promise.all(opened.map(async (level) => (level.below = await loadBranch(level.topic))));
    return { parent, ...branch };
  }

  /** Text with a wildcard is a topic filter. Any other text is looked for anywhere in the topic. */
  async function loadMatches() {
    const text = search.value.trim();
    const wanted = /[+#]/.test(text) ? { filter: text } : { filter: "#", search: text };
    try {
      return { wanted, ...(await api.get("retained", { ...wanted, limit: matchesShown })) };
    } catch (error) {
      if (error.status !== 400) throw error;
      return { wanted, total: 0, mistake: error.message }; // The user may still be typing.
    }
  }

  async function loadSelected() {
    return selected && api.get("retained", { filter: selected, payload_bytes: DETAIL_BYTES });
  }

  /** Returns a handler that changes what is shown, and keeps that for a reload or the Back button. */
  function change(action) {
    return () => {
      action();
      history.replaceState({ ...history.state, open: [...open] }, "");
      saveInUrl("topics", { search: search.value, topic: selected });
      return refresh().catch(() => {}); // If the gateway is down, the next poll says so.
    };
  }

  const select = (topic) => async () => {
    await change(() => (selected = topic))();
    detail.scrollIntoView({ block: "nearest" });
  };

  const clear = (wanted) => async () => {
    const { total, version, messages } = await api.get("retained", { ...wanted, limit: PAGE_SIZE, payload_bytes: 0 });
    if (!total) return "It has already been cleared.";
    const confirmation = {
      question: `Clear ${format.plural(total, "retained message")}?`,
      detail: "A device's retained messages are cleared in the cloud too.",
      verb: "Clear",
      items: messages.map(({ topic }) => h("code", breakable(topic))),
      total,
    };
    if (!(await confirmDialog(confirmation))) return "";
    const { cleared, kept } = await api.remove("retained", { ...wanted, version });
    const rest = kept ? ` Kept ${format.number(kept)} that arrived meanwhile.` : "";
    return `Cleared ${format.plural(cleared, "retained message")}.${rest}`;
  };

  function draw([listing, chosen]) {
    const nothing = rights.see_all_topics
      ? emptyState("Nothing is retained", "A device's status and state appear here.")
      : limitedState("topics");
    render(tree, listing.wanted ? matches(listing) : listing.total ? branch(listing) : nothing);
    const message = chosen?.messages?.[0];
    if (!message) return render(detail, h("p.faint", "Choose a topic to see its payload and properties."));
    const button = chosen.may_clear && actions.button("Clear", clear({ filter: message.topic }));
    render(
      detail,
      h("div.row", h("code.topic.grow", breakable(message.topic)), button),
      h("div.block", payload(message)),
      messageFacts(message),
    );
  }

  function branch({ parent, total, levels }) {
    return h("ul", levels.map(node), moreItem(levels.length, total, (count) => open.set(parent, count)));
  }

  function moreItem(shown, total, setShown) {
    const onclick = change(() => setShown(Math.min(MAX_CHILDREN, 4 * shown)));
    const button = h("button.quiet", { onclick }, `Show more of ${format.number(total - shown)}`);
    return total > shown && h("li.more", shown < MAX_CHILDREN ? button : "Narrow the search to find the rest.");
  }

  function node({ level, topic, branches, count, may_clear, message, below }) {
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
    const attributes = { class: "quiet clear", "aria-label": `Clear ${topic}/#` };
    const clearAll = may_clear && actions.button("Clear", clear({ filter: `${topic}/#` }), attributes);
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
      h("span.level", label ? breakable(label) : h("i", "(empty)")),
      h("span.preview", payload(message)),
      expiry,
      h("small", `QoS\u00a0${message.qos}`),
    );
  }

  function matches({ wanted, total, messages, may_clear, mistake }) {
    const advice = mistake ?? "Type any part of a topic, or a filter with + for one level and # for the rest.";
    if (!total) return emptyState("No retained topic matches", advice);
    const head = h(
      "div.row.found",
      h("small.grow", format.plural(total, "topic")),
      may_clear && actions.button("Clear all", clear(wanted)),
    );
    const items = messages.map((message) => h("li", { key: message.topic }, leaf(message.topic, message)));
    return [head, h("ul", items, moreItem(items.length, total, (count) => (matchesShown = count)))];
  }

  const subscriber = subscribeForm(`${site}/#`);
  const left = h("section.card.flush", h("div.toolbar", h("h1", "Retained"), search), actions.note, tree);
  const right = h(
    "div.stack",
    card("Message", detail),
    card("Subscribe", subscriber.element),
    rights.publish && card("Publish", publishForm()),
  );
  return { element: h("div.columns", left, right), refresh, close: subscriber.stop };
}
