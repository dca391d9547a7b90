// The Fleet view: a table of devices, a page at a time. The gateway does the searching, sorting and paging.

import * as api from "../shared/api.js";
import {
  emptyState,
  icon,
  limitedState,
  pageControls,
  pageOffset,
  saveInUrl,
  searchBox,
  select,
  status,
  troubleTags,
  viewUrl,
} from "../shared/components.js";
import { h, render } from "../shared/dom.js";
import * as format from "../shared/format.js";
import { fleetActions } from "./fleet-actions.js";
import { WAITS, waitTags } from "./updates.js";
import { exportButton } from "./history/export.js";

const PAGE_SIZE = 50;
const READINGS_SHOWN = 3;
const STATUSES = ["awake", "asleep", "overdue", "offline", "new"];
const COLUMNS = [
  ["name", "Device"],
  ["status", "Status"],
  ["seen", "Last seen"],
  [null, "Readings"],
  ["battery", "Battery"],
  ["signal", "Signal"],
  ["trouble", "Trouble"],
];

export function fleetView(query, { rights }) {
  const { group, build, only, sort, reverse } = query;
  const choices = { search: query.search ?? "", group, build, only, sort, reverse };
  let offset = pageOffset(query.page, PAGE_SIZE);

  saveInUrl("fleet", query);

  const tiles = h("div.tiles", { role: "group", "aria-label": "Show only" });
  const list = h("div");
  const pager = h("div.pager");
  const search = searchBox("Search devices", choices.search);
  search.oninput = () => choose({ search: search.value });
  search.title = "Part of a name, or a pattern such as freezer-*";
  const groupChoice = h("select", { "aria-label": "Group" });
  groupChoice.onchange = () => choose({ group: groupChoice.value || null });
  const buildChoice = h("span");
  const actions = fleetActions(choices, rights);
  const sorts = [
    ["trouble", "Trouble first"],
    ...COLUMNS.slice(0, -1).filter(([key]) => key),
    ["wake", "Next wake"],
  ];
  const order = select("sort", sorts, choices.sort);
  order.ariaLabel = "Sort by";
  order.onchange = () => choose({ sort: order.value, reverse: null });

  const refresh = api.refresher(() => api.get("devices", { ...choices, offset, limit: PAGE_SIZE }), draw);

  function choose(changes, newOffset = 0) {
    Object.assign(choices, changes);
    offset = newOffset;
    order.value = choices.sort ?? "trouble";
    saveInUrl("fleet", { ...choices, page: offset && offset / PAGE_SIZE + 1 });
    refresh().catch(() => {}); // If the gateway is down, the next poll says so.
  }

  function draw({ counts, groups, found, devices }) {
    if (offset && offset >= found) return choose({});
    const shown = ["all", "alarm", ...STATUSES].filter((name) => name !== "new" || counts.new);
    if (choices.only && !shown.includes(choices.only)) shown.push(choices.only);
    render(
      tiles,
      shown.map((name) => tile(name, counts[name])),
    );
    drawFilters(Object.keys(groups).sort());
    actions.update(found);
    render(list, devices.length ? table(devices) : noDevices(counts.all, rights));
    const goTo = (newOffset) => choose({}, newOffset);
    render(pager, pageControls({ getOffset: () => offset, pageSize: PAGE_SIZE, found, noun: "device", goTo }));
  }

  function drawFilters(groups) {
    const option = (value) => h("option", { key: value, value }, value || "All groups");
    render(groupChoice, ["", ...groups].map(option));
    [groupChoice.hidden, groupChoice.value] = [!groups.length, choices.group ?? ""];
    const clear = { onclick: () => choose({ build: null }), title: "Show every build" };
    render(buildChoice, choices.build && h("button", clear, `Build ${choices.build} ×`));
  }

  function tile(name, count) {
    const label =
      { all: "Devices", alarm: "In alarm", error: "With errors", ...WAITS }[name] ?? format.capitalize(name);
    const pressed = (choices.only ?? "all") === name;
    const onclick = () => choose({ only: [choices.only, "all"].includes(name) ? null : name });
    const attributes = { key: name, class: count ? name : "", "aria-pressed": String(pressed), onclick };
    const mark = icon({ all: "fleet", error: "alarm", trouble: "alarm" }[name] ?? (name in WAITS ? "updates" : name));
    return h("button.tile", attributes, h("span", mark, label), h("strong", format.number(count)));
  }

  function table(devices) {
    return h("table.devices", h("thead", h("tr", COLUMNS.map(heading))), h("tbody", devices.map(row)));
  }

  function heading([key, label]) {
    if (!key) return h("th", label);
    const sorted = (choices.sort ?? "trouble") === key;
    const descending = Boolean(choices.reverse) !== (key === "trouble");
    const attributes = {
      class: `by-${key}`,
      "aria-sort": sorted && (descending ? "descending" : "ascending"),
    };
    return h("th", attributes, h("button", { onclick: () => sortBy(key) }, label, icon("chevron")));
  }

  /** A second press reverses the order, even if the table has not been redrawn since the first. */
  function sortBy(key) {
    const reverses = (choices.sort ?? "trouble") === key && !choices.reverse;
    choose({ sort: key, reverse: reverses ? "true" : null });
  }

  const toolbar = h("div.toolbar", h("h1", "Fleet"), search, buildChoice, groupChoice, order, exportButton());
  const listCard = h("section.card.flush", toolbar, list, pager);
  return { element: h("div.stack", tiles, listCard, actions.element), refresh };
}

function noDevices(total, rights) {
  if (total) return emptyState("No device matches", "Change the search, or choose another tile.");
  if (!rights.see_all_devices) return limitedState("devices");
  return emptyState(
    "No devices yet",
    "Set up a board with ",
    h("code", "wakepost flash"),
    ". It appears here when it reports.",
  );
}

function row(device) {
  const alarmed = (name) => Object.hasOwn(device.alarms, name);
  const readings = Object.entries(device.readings);
  if (readings.length > READINGS_SHOWN) readings.sort(([a], [b]) => alarmed(b) - alarmed(a));
  const reading = ([name, value]) =>
    h(
      "span.reading",
      { class: alarmed(name) && "alarmed" },
      h("small", name),
      format.quantity(value, format.unitOf(device, name)),
    );
  const more = readings.length - READINGS_SHOWN;
  return h(
    "tr",
    { key: device.name },
    h("td.name", h("a", { href: viewUrl("device", { name: device.name }), dir: "auto" }, device.name)),
    h("td.state", status(device.status), h("small", format.nextWake(device))),
    h("td.seen", format.ago(device.seen_age_s)),
    h(
      "td.readings",
      readings.length > 0 &&
        h("div", readings.slice(0, READINGS_SHOWN).map(reading), more > 0 && h("small", `+${more}`)),
    ),
    h("td.battery", device.battery != null && `${device.battery.toFixed(2)}\u00a0V`),
    h(
      "td.signal",
      device.signal != null && [signalBars(device.signal), format.quantity(device.signal, "dBm")],
    ),
    h("td.trouble", troubleTags(device), waitTags(device)),
  );
}

function signalBars(dbm) {
  const bar = (minDbm) => h("i", { class: dbm >= minDbm && "lit" });
  return h("span.bars", { "aria-hidden": "true" }, [-110, -85, -72, -60].map(bar));
}
