// Refusals, disconnects, drops and alerts, newest first.

import * as api from "./api.js";
import { h, render } from "./dom.js";
import * as format from "./format.js";
import { empty, link, remember, searchBox, select, tag } from "./parts.js";

const SHOWN = 200;
const TONES = {
  alert: "critical",
  refusal: "critical",
  drop: "warning",
  disconnect: "plain",
  notice: "calm",
};

export function eventsView(query) {
  const list = h("div");
  const pager = h("div.pager");
  const search = searchBox("Search events", query.search);
  const kind = select(
    "kind",
    [["", "All kinds"], ...Object.keys(TONES).map((each) => [each, `${format.capital(each)}s`])],
    query.kind,
  );
  kind.ariaLabel = "Kind";

  const choices = () => ({ search: search.value, kind: kind.value || null });
  const refresh = api.refresher(() => api.get("events", { ...choices(), limit: SHOWN }), draw);
  search.oninput = kind.onchange = () => {
    remember("events", choices());
    refresh().catch(() => {}); // The next round of the page reports a failure.
  };

  function draw({ found, events }) {
    const nothing =
      search.value || kind.value
        ? empty("No event matches", "Change the search or the kind.")
        : empty(
            "Nothing has gone wrong",
            "Refusals, disconnects, drops and storage alerts appear here, each with its cause.",
          );
    render(list, events.length ? eventList(events) : nothing);
    render(
      pager,
      found > 0 &&
        h(
          "span",
          found > SHOWN ? `The newest ${SHOWN} of ${format.number(found)}` : format.plural(found, "event"),
        ),
    );
  }

  return {
    element: h("section.card.flush", h("div.toolbar", h("h1", "Events"), search, kind), list, pager),
    refresh,
  };
}

/** A run of events that say the same is shown once, with a count. */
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
    ? h("a", { href: link("device", { name: event.client }) }, event.client)
    : event.client;
  return h(
    "li",
    { key: event.number },
    h("div.kind", tag(TONES[event.kind], event.kind)),
    h(
      "div.what",
      h(
        "div.row",
        h("strong", { dir: "auto" }, client || "Gateway"),
        event.reason && h("code.reason", event.reason),
        event.times > 1 && h("small", `${event.times} times`),
      ),
      h("p", format.capital(event.text)),
      event.advice && h("p.faint", event.advice),
    ),
    h("small.when", { title: format.clock(event.age_s) }, format.ago(event.age_s)),
  );
}
