// The Device view: one device's readings, state, commands, settings and events.

import * as api from "../shared/api.js";
import {
  breakable,
  card,
  factList,
  figure,
  icon,
  lastUrlOf,
  status,
  troubleTags,
} from "../shared/components.js";
import { h, render } from "../shared/dom.js";
import * as format from "../shared/format.js";
import { deviceAlarms } from "./alarms.js";
import { commandsCard } from "./device-commands.js";
import { settingsForm } from "./device-settings.js";
import { eventList } from "./events.js";
import { historyPanel } from "./history/panel.js";
import { waitTags } from "./updates.js";

export function deviceView({ name = "", ...query }) {
  const [head, state, events] = ["div.stack", "div", "div"].map((each) => h(each));
  const charts = historyPanel({ name, ...query });
  const alarms = deviceAlarms(name);
  const load = () =>
    Promise.all([api.get("device", { name }), api.get("events", { client: name, limit: 5 }), alarms.load()]);
  const refresh = api.refresher(load, draw);
  const commands = commandsCard(name);
  const settings = settingsForm(name);

  function draw([device, recent, alarmLog]) {
    alarms.update(device, alarmLog);
    render(head, heading(device), figures(device));
    charts.update(device);
    render(state, stateFacts(device));
    render(
      events,
      recent.events.length ? eventList(recent.events) : h("p.faint", "No refusals, disconnects or drops lately."),
    );
    commands.update(device);
    settings.update(device);
  }

  const left = h("div.stack", commands.element, card("State", state));
  const right = h("div.stack", card("Settings", settings.element), card("Events", events));
  const columns = h("div.columns", left, right);
  return { element: h("div.stack", head, alarms.element, charts.element, columns), refresh };
}

function heading(device) {
  const back = h("a.back", { href: lastUrlOf("fleet") }, "Fleet", icon("chevron"));
  return h("div.title", back, h("h1", { dir: "auto" }, device.name), troubleTags(device), waitTags(device));
}

function figures(device) {
  const orDash = (value, show) => (value == null ? "–" : show(value));
  return h(
    "dl.figures.card",
    figure("Status", status(device.status), format.nextWake(device)),
    figure("Last seen", format.ago(device.seen_age_s)),
    figure("Reports every", orDash(device.interval_s, format.duration)),
    figure(
      "Battery",
      orDash(device.battery, (volts) => `${volts.toFixed(2)}\u00a0V`),
    ),
    figure(
      "Signal",
      orDash(device.signal, (dbm) => format.quantity(dbm, "dBm")),
    ),
  );
}

function stateFacts({ state, diagnostics, errors, config, registered }) {
  const text = (value) =>
    typeof value === "object" ? h("code.payload", breakable(JSON.stringify(value))) : String(value);
  const shownElsewhere = [
    "alarms",
    "battery",
    "commands",
    "counters",
    "diagnostics",
    "errors",
    "interval_s",
    "sample_s",
    "sensors",
    "signal",
  ];
  const rest = Object.entries(state).filter(([key]) => !shownElsewhere.includes(key));
  return factList([
    ...Object.entries(errors).map(([part, error]) => [`${part} error`, h("span.failure", error)]),
    ...rest.map(([key, value]) => [key, text(value)]),
    ["last config", Object.keys(config).length > 0 && text(config)],
    ["last diagnostics", Object.keys(diagnostics).length > 0 && text(diagnostics)],
    ["login", registered ? "its own secret" : "none of its own"],
  ]);
}
