// The Alarms view, and a device's card in it: when each alarm began and ended, and who acknowledged it.

import { actionGroup, confirmDialog } from "../shared/actions.js";
import * as api from "../shared/api.js";
import {
  emptyState,
  field,
  icon,
  limitedState,
  pageControls,
  pageOffset,
  saveInUrl,
  searchBox,
  select,
  tag,
  viewUrl,
} from "../shared/components.js";
import { h, render } from "../shared/dom.js";
import * as format from "../shared/format.js";

const PAGE_SIZE = 50;
const DEVICE_ALARMS = 5;
const MAX_NOTE_LENGTH = 500;
const FILTERS = [
  ["all", "All"],
  ["active", "Active"],
  ["unacknowledged", "Not acknowledged"],
];

export function alarmsView(query, { rights }) {
  const [list, pager, bulk] = [h("div"), h("div.pager"), h("div")];
  const actions = actionGroup();
  const search = searchBox("Search", query.search);
  const only = select("only", FILTERS, query.only);
  only.ariaLabel = "Show";
  let offset = pageOffset(query.page, PAGE_SIZE);

  const choices = () => ({ devices: query.devices, search: search.value, only: only.value });
  const refresh = api.refresher(() => api.get("alarms", { ...choices(), offset, limit: PAGE_SIZE }), draw);
  search.oninput = only.onchange = () => goTo(0);

  function goTo(to) {
    offset = to;
    saveInUrl("alarms", { ...choices(), page: offset && offset / PAGE_SIZE + 1 });
    refresh().catch(() => {}); // If the gateway is down, the next poll says so.
  }

  function draw({ found, counts, alarms }) {
    if (offset >= found && offset > 0) return goTo(0);
    const placeholder = counts.all
      ? emptyState("No alarm matches", "Change the search or the filter.")
      : rights.see_all_devices
        ? emptyState("No alarms yet", "A device raises one when a reading passes a limit in its settings.")
        : limitedState("alarms");
    const open = alarms.filter((alarm) => alarm.may_acknowledge);
    render(list, alarms.length ? alarmList(alarms, actions, true) : placeholder);
    render(bulk, open.length > 1 && actions.button(`Acknowledge ${open.length}`, () => acknowledge(open)));
    render(pager, pageControls({ getOffset: () => offset, pageSize: PAGE_SIZE, found, noun: "alarm", goTo }));
  }

  const title = h("h1", "Alarms", query.devices && ` of ${query.devices}`);
  const toolbar = h("div.toolbar", title, search, only, bulk);
  return { element: h("section.card.flush.alarm-log", toolbar, actions.note, list, pager), refresh };
}

/** The card in the Device view that says what is wrong and since when, and lists the latest alarms. */
export function deviceAlarms(name) {
  const [actions, list] = [actionGroup(), h("div")];
  const element = h("section.card.alarm-log", { "aria-label": "Alarms" }, h("h2", "Alarms"), list, actions.note);

  function update(device, { found, alarms }) {
    const isSilent = ["offline", "overdue"].includes(device.status);
    element.hidden = !isSilent && !found;
    render(
      list,
      isSilent && silence(device),
      found > 0 && alarmList(alarms, actions, false),
      found > alarms.length &&
        h("a", { href: viewUrl("alarms", { devices: name }) }, `All ${format.plural(found, "alarm")}`),
    );
  }

  return { element, update, load: () => api.get("alarms", { devices: name, limit: DEVICE_ALARMS }) };
}

function silence({ status, seen_age_s, interval_s }) {
  const since = seen_age_s == null ? "" : ` since ${dated({ age_s: seen_age_s })}, ${format.ago(seen_age_s)}`;
  const schedule = interval_s ? ` It should report every ${format.duration(interval_s)}.` : "";
  const advice = `Nothing has been heard${since}.${schedule} Check its power and its network.`;
  return h("ol.alarms", h("li", h("div", tag(status, icon(status), status)), h("p.description", advice)));
}

function alarmList(alarms, actions, namesDevice) {
  const item = (alarm) =>
    h(
      "li",
      { key: alarm.id },
      h("div", alarm.ended ? tag("neutral", "ended") : tag("critical", icon("alarm"), "active")),
      h(
        "div.description",
        h(
          "div.row",
          namesDevice && h("a", { href: viewUrl("device", { name: alarm.device }), dir: "auto" }, alarm.device),
          h("strong", `${alarm.field} ${alarm.level}`),
          h("span", numbers(alarm)),
        ),
        h("p.faint", period(alarm)),
        alarm.acknowledged && acknowledgement(alarm.acknowledged),
      ),
      alarm.may_acknowledge
        ? actions.button("Acknowledge", () => acknowledge([alarm]))
        : !alarm.acknowledged && h("small", "Not acknowledged"),
    );
  return h("ol.alarms", alarms.map(item));
}

function numbers({ value, limit, unit }) {
  const parts = [
    value != null && format.quantity(value, unit),
    limit != null && `limit ${format.quantity(limit, unit)}`,
  ];
  return parts.filter(Boolean).join(", ");
}

function period({ began, ended, duration_s }) {
  const length = format.duration(duration_s);
  return ended ? `${dated(began)} to ${dated(ended)} (${length})` : `Since ${dated(began)} (${length})`;
}

function acknowledgement({ by, note, ...when }) {
  const said = `Acknowledged${by && ` by ${by}`}, ${dated(when)}`;
  return h("p.acknowledged", icon("check"), h("span", said, note && [": ", h("q", { dir: "auto" }, note)]));
}

/** In this browser's time zone. If the gateway does not know the date, this browser's clock gives it. */
function dated({ time, age_s }) {
  const date = new Date(time == null ? Date.now() - 1000 * age_s : 1000 * time);
  return date.toLocaleString([], { dateStyle: "medium", timeStyle: "short", hourCycle: "h23" });
}

async function acknowledge(alarms) {
  const note = h("textarea", { rows: 2, maxlength: MAX_NOTE_LENGTH, placeholder: "What you found, or did" });
  const isConfirmed = await confirmDialog({
    question: `Acknowledge ${format.plural(alarms.length, "alarm")}?`,
    detail: "This stops reminders and escalations, and is recorded in the log.",
    verb: "Acknowledge",
    items: alarms.map((alarm) => `${alarm.device}: ${alarm.field} ${alarm.level}`),
    fields: field("Note", note),
  });
  if (!isConfirmed) return "";
  const ids = alarms.map((alarm) => alarm.id);
  const { acknowledged, already } = await api.post("alarms/acknowledge", { ids, note: note.value });
  const others = `${format.plural(already.length, "alarm")} had been acknowledged already, without this note.`;
  return [
    acknowledged.length > 0 && `Acknowledged ${format.plural(acknowledged.length, "alarm")}. `,
    already.length > 0 && h("span.caution", others),
  ];
}
