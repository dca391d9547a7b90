// The Events view: refusals, disconnects, drops and alerts, newest first.

import * as api from "../shared/api.js";
import { emptyState, limitedState, saveInUrl, searchBox, select, tag, viewUrl } from "../shared/components.js";
import { h, render } from "../shared/dom.js";
import * as format from "../shared/format.js";

const MAX_EVENTS = 200;
const TONES = {
  alert: "critical",
  refusal: "critical",
  drop: "warning",
  disconnect: "neutral",
  notice: "info",
};

export function eventsView(query, { rights }) {
  const list = h("div");
  const pager = h("div.pager");
  const search = searchBox("Search events", query.search);
  const kind = select(
    "kind",
    [["", "All kinds"], ...Object.keys(TONES).map((each) => [each, `${format.capitalize(each)}s`])],
    query.kind,
  );
  kind.ariaLabel = "Kind";

  const choices = () => ({ search: search.value, kind: kind.value || null });
  const refresh = api.refresher(() => api.get("events", { ...choices(), limit: MAX_EVENTS }), draw);
  search.oninput = kind.onchange = () => {
    saveInUrl("events", choices());
    refresh().catch(() => {}); // If the gateway is down, the next poll says so.
  };

  function draw({ found, events }) {
    const none = rights.see_all_topics
      ? emptyState("No events", "Refusals, disconnects, drops and alerts appear here, each with its cause.")
      : limitedState("events");
    const placeholder =
      search.value || kind.value ? emptyState("No event matches", "Change the search or the kind.") : none;
    render(list, events.length ? eventList(events) : placeholder);
    render(
      pager,
      found > 0 &&
        h(
          "span",
          found > MAX_EVENTS
            ? `The newest ${MAX_EVENTS} of ${format.number(found)}`
            : format.plural(found, "event"),
        ),
    );
  }

  return {
    element: h("section.card.flush", h("div.toolbar", h("h1", "Events"), search, kind), list, pager),
    refresh,
  };
}

/** Consecutive events with the same client and text are shown once, with a count. */
export function eventList(events) {
  const runs = [];
  for (const event of events) {
    const last = runs.at(-1);
    if (last?.text === event.text && last.client === event.client) last.times += 1;
    else runs.push({ ...event, times: 1 });
  }
  return h("ol.events", runs.map(item));
}

function item(event) {
  const client = event.is_device
    ? h("a", { href: viewUrl("device", { name: event.client }) }, event.client)
    : event.client;
  return h(
    "li",
    { key: event.number },
    h("div.kind", tag(TONES[event.kind], event.kind)),
    h(
      "div.description",
      h(
        "div.row",
        h("strong", { dir: "auto" }, client || "Gateway"),
        event.reason && h("code.reason", event.reason),
        event.times > 1 && h("small", `${event.times} times`),
      ),
      h("p", format.capitalize(event.text)),
      event.advice && h("p.faint", event.advice),
    ),
    h("small.when", { title: format.timeOfDay(event.age_s) }, format.ago(event.age_s)),
  );
}
