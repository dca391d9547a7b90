// The Uplink view: the bridge's connection to the cloud, its backlog and data usage, and the messages that were refused.

import * as api from "../shared/api.js";
import { card, factList, figure, icon, tag } from "../shared/components.js";
import { h, render } from "../shared/dom.js";
import * as format from "../shared/format.js";
import { refusedCard } from "./uplink-refused.js";

const FAILURE_ADVICE = {
  network: "The cloud was not reached, or the link broke. Messages wait on disk meanwhile.",
  busy: "The cloud answered, but cannot serve the gateway now. Messages wait on disk meanwhile.",
  credentials: "Retrying will not fix this. Check the login and the certificates under [bridge].",
  protocol:
    "The cloud ended the connection over a protocol error. Check the profile and the protocol under [bridge].",
};
// For each state of the budget that needs attention: its tone, and what the link's mark says.
const BUDGET_TROUBLE = {
  behind: ["warning", "Catching up"],
  short: ["warning", "Falling behind"],
  spent: ["critical", "Budget spent"],
  exceeded: ["critical", "Over budget"],
};

export function uplinkView(query) {
  const page = h("div.stack");
  const refused = refusedCard(query);
  const refreshPage = api.refresher(() => api.get("uplink"), draw);

  function draw(uplink) {
    render(
      page,
      connection(uplink),
      h("div.columns", backlog(uplink), h("div.stack", spool(uplink), bytes(uplink))),
    );
  }

  const refresh = () => Promise.all([refreshPage(), refused.refresh()]);
  return { element: h("div.stack", page, refused.element), refresh };
}

function connection(uplink) {
  const { state, url, since_s, retry_in_s, failure, waiting, unconfirmed, types, connections, pacing } = uplink;
  const up = state === "connected";
  const trouble = up && BUDGET_TROUBLE[pacing?.state];
  const [tone, label] = trouble || (up ? ["good", "Connected"] : ["warning", "Down"]);
  const mark = h("span.status", { class: tone }, icon(trouble ? "overdue" : up ? "awake" : "offline"), label);
  const next = up ? "" : retry_in_s == null ? `, ${state}` : `, next try in ${format.duration(retry_in_s)}`;
  const oldest = Math.max(0, ...types.map((type) => type.oldest_s ?? 0));
  const figures = h(
    "dl.figures",
    figure("Link", mark, `${trouble ? "connected " : ""}for ${format.duration(since_s)}${next}`),
    figure("Waiting", format.number(waiting), waiting === 1 ? "message" : "messages"),
    figure("Oldest", waiting ? format.duration(oldest) : "–"),
    figure("Connections", format.number(connections), "since the gateway started"),
  );
  const cause = failure && [
    format.capitalize(failure.text),
    " ",
    h("small", format.ago(failure.ago_s)),
    !up && h("p.faint", FAILURE_ADVICE[failure.blame]),
  ];
  return h(
    "section.card.link",
    h("h1", "Uplink"),
    figures,
    factList([
      ["Cloud", h("code", url)],
      ["Budget", pacing && budgetState(pacing)],
      ["Packs", unconfirmed > 0 && `${format.number(unconfirmed)} of the waiting are sent, and await a receipt.`],
      ["Last failure", cause],
    ]),
  );
}

function budgetState({ text, held, next_send_in_s }) {
  const next = next_send_in_s != null && `The next go in ${format.duration(next_send_in_s)}.`;
  return [`${text}.`, next && h("p.faint", `Held: ${format.plural(held, "message")}. ${next}`)];
}

function backlog({ types, refusing }) {
  const orDash = (value, show) => (value ? show(value) : h("span.faint", "–"));
  const row = (type) => {
    const lost = ["expired", "superseded", "dropped"].filter((cause) => type[cause]);
    const full = type.way === "up" && refusing.includes(type.priority);
    return h(
      "tr",
      h(
        "td",
        h("strong", type.name),
        full && [" ", tag("critical", "full")],
        lost.map((cause) => h("small", `${format.number(type[cause])} ${cause}`)),
      ),
      h("td", orDash(type.waiting, format.number)),
      h("td", orDash(type.waiting && type.oldest_s, format.duration)),
      h("td", orDash(type.delivered, format.number)),
      h("td", orDash(type.month_bytes, format.size)),
    );
  };
  const head = h(
    "tr",
    ["Type", "Waiting", "Oldest", "Carried", "Month"].map((label) => h("th", label)),
  );
  return h(
    "section.card.flush",
    { "aria-label": "Backlog" },
    h("h2", "Backlog by type"),
    h("table.numbers", h("thead", head), h("tbody", types.map(row))),
  );
}

function meter(label, used, limit, tone) {
  const attributes = {
    class: tone,
    role: "meter",
    "aria-label": label,
    "aria-valuenow": Math.min(used, limit),
    "aria-valuemax": limit,
  };
  return [
    h(
      "div.row.amount",
      h("strong", format.size(used)),
      h("span.faint.grow", `of ${format.size(limit)}`),
      h("small", format.percent(used, limit)),
    ),
    h("div.meter", attributes, h("i", { style: `width: ${Math.min(100, (100 * used) / limit)}%` })),
  ];
}

function spool({ spool_bytes, spool_limit }) {
  const tone = spool_bytes >= spool_limit ? "critical" : spool_bytes >= spool_limit / 2 && "warning";
  return card("Spool", meter("Spool", spool_bytes, spool_limit, tone));
}

function bytes({ month, month_bytes, total_bytes, budget, pacing, saved_by_aliases, saved_by_packing }) {
  const bytesWithoutSavings = total_bytes + saved_by_aliases + saved_by_packing;
  const saving = (saved) => [
    format.size(saved),
    " ",
    h("small", `(${format.percent(saved, bytesWithoutSavings)})`),
  ];
  const unlimited = h(
    "div.row.amount",
    h("strong", format.size(month_bytes)),
    h("span.faint", "with no budget"),
  );
  return card(
    "Billed bytes this month",
    pacing ? meter("Budget", month_bytes, pacing.allowance, BUDGET_TROUBLE[pacing.state]?.[0]) : unlimited,
    factList([
      ["Month began", month],
      ["Month ends", pacing && `in ${format.duration(pacing.month_ends_in_s)}`],
      ["Prorated from", pacing && pacing.allowance < budget && format.size(budget)],
      ["Reserve for alarms", pacing && format.size(pacing.reserve)],
      ["All time", format.size(total_bytes)],
      ["Saved by aliases", saving(saved_by_aliases)],
      ["Saved by packing", saving(saved_by_packing)],
    ]),
  );
}
