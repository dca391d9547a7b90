// The Uplink view's list of the messages that the cloud refused, with their search, pages, retrying and discarding.

import { actionGroup, confirmDialog } from "../shared/actions.js";
import * as api from "../shared/api.js";
import { breakable, emptyState, pageControls, pageOffset, saveInUrl, searchBox } from "../shared/components.js";
import { h, render } from "../shared/dom.js";
import * as format from "../shared/format.js";

const PAGE_SIZE = 50;
const OUTCOMES = {
  queued: "queued again",
  expired: "had expired, and will not be sent",
  superseded: "had been replaced by a later value, and will not be sent",
  refused: "refused again",
  discarded: "discarded",
};

const sum = (counts) => Object.values(counts).reduce((total, count) => total + count, 0);

export function refusedCard(query) {
  let [type, offset] = [query.type, pageOffset(query.page, PAGE_SIZE)];
  const search = searchBox("Search refused messages", query.search);
  const [summary, list, pager] = [h("div"), h("div"), h("div.pager")];
  const actions = actionGroup();
  search.oninput = () => choose(type);

  // The filter is kept with its answer, so that a button acts on the list that is drawn.
  async function load() {
    const filter = { type, search: search.value };
    return { filter, ...(await api.get("refused", { ...filter, offset, limit: PAGE_SIZE })) };
  }
  const refresh = api.refresher(load, draw);

  function choose(newType, newOffset = 0) {
    [type, offset] = [newType, newOffset];
    saveInUrl("uplink", { type, search: search.value, page: offset && offset / PAGE_SIZE + 1 });
    refresh().catch(() => {}); // If the gateway is down, the next poll says so.
  }

  async function apply(verb, selection) {
    const { outcomes } = await api.post(`refused/${verb}`, selection);
    const sentences = Object.entries(outcomes).map(
      ([outcome, count]) => `${format.plural(count, "message")} ${OUTCOMES[outcome]}.`,
    );
    const isAsAsked = Object.keys(outcomes).every((outcome) => ["queued", "discarded"].includes(outcome));
    const text = sentences.join(" ") || "Nothing was done: it had already been retried or discarded.";
    return isAsAsked ? text : h("span.caution", text);
  }

  /** The buttons for a `selection`, which holds the messages counted in `byType`. */
  function buttons(selection, byType, suffix = "") {
    const confirmation = {
      question: `Discard ${format.plural(sum(byType), "message")}?`,
      detail: "Discarded messages are never delivered.",
      verb: "Discard",
      items: Object.entries(byType).map(([name, count]) => `${format.number(count)} ${name}`),
    };
    const discard = async () => (await confirmDialog(confirmation)) && apply("discard", selection);
    return h(
      "div.row",
      actions.button(`Retry${suffix}`, () => apply("retry", selection)),
      actions.button(`Discard${suffix}`, discard),
    );
  }

  function typeButton([name, count]) {
    const onclick = () => choose(name === type ? undefined : name);
    const attributes = { key: name, "aria-pressed": String(name === type), onclick };
    return h("button.chip", attributes, name, h("small", format.number(count)));
  }

  function draw({ filter, total, types, found, found_by_type, through, is_complete, may_change, messages }) {
    if (offset && offset >= found) return choose(type, Math.max(0, offset - PAGE_SIZE));
    const item = ({ number, type, topic, preview, text, size, ago_s, messages }) => {
      const title = h("div.row", h("code.topic", breakable(topic)), h("small", `${format.size(size)}, ${format.ago(ago_s)}`));
      const about = h("div", title, h("p", format.capitalize(text)), h("code.payload.faint", preview));
      return h("li", { key: number }, about, may_change && buttons({ numbers: [number] }, { [type]: messages }));
    };
    const chips = Object.entries(type ? { [type]: 0, ...types } : types).sort();
    const all = may_change && found > 1 && buttons({ numbers: null, through, ...filter }, found_by_type, " all");
    render(summary, chips.length > 0 && h("div.summary", h("div.row", chips.map(typeButton)), all));
    render(list, found ? h("ul.refused", messages.map(item)) : nothingFound(total));
    const goTo = (newOffset) => choose(type, newOffset);
    render(
      pager,
      pageControls({ getOffset: () => offset, pageSize: PAGE_SIZE, found, noun: "refusal", goTo }),
      !is_complete && h("small", "Only the oldest messages were searched."),
    );
  }

  const toolbar = h("div.toolbar", h("h2", "Refused by the cloud"), search);
  const element = h("section.card.flush", { "aria-label": "Refused" }, toolbar, summary, actions.note, list, pager);
  return { element, refresh };
}

function nothingFound(total) {
  if (total) return emptyState("No refused message matches", "Change the search or the type.");
  return emptyState(
    "No message is set aside",
    "A message that the cloud refuses is kept here, so that it does not block the others.",
  );
}
