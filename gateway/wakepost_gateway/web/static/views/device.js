// The Device view: one device's readings, state, commands, settings and events.

import { form } from "../shared/actions.js";
import * as api from "../shared/api.js";
import {
  card,
  emptyState,
  factList,
  field,
  figure,
  icon,
  payload,
  select,
  status,
  tag,
  troubleTags,
  viewUrl,
} from "../shared/components.js";
import { h, render } from "../shared/dom.js";
import * as format from "../shared/format.js";
import { chart } from "./device-chart.js";
import { deliveryEstimate, settingsForm } from "./device-settings.js";
import { eventList } from "./events.js";

const MAX_CHARTS = 40;
const TONES = {
  queued: "info",
  delivered: "neutral",
  answered: "good",
  expired: "warning",
  refused: "critical",
};
const EXPIRIES = [
  ["", "Automatic"],
  [60, "1 minute"],
  [3600, "1 hour"],
  [86400, "1 day"],
  [604800, "1 week"],
];

export function deviceView({ name = "" }) {
  const [head, charts, state, commands, events] = ["div.stack", "div.charts", "div", "div", "div"].map(
    (each) => h(each),
  );
  const cursors = new Map();
  const load = () =>
    Promise.all([api.get("device", { name }), api.get("events", { client: name, limit: 5 })]);
  const refresh = api.refresher(load, draw);
  const commandSender = commandForm(name);
  const settings = settingsForm(name);

  function draw([device, recent]) {
    render(head, heading(device), figures(device));
    drawCharts(device);
    render(state, stateFacts(device));
    render(commands, commandList(device.commands));
    render(
      events,
      recent.events.length ? eventList(recent.events) : h("p.faint", "Nothing has gone wrong lately."),
    );
    commandSender.update(device.state);
    settings.update(device);
  }

  function drawCharts(device) {
    const elements = Object.entries(device.history)
      .slice(0, MAX_CHARTS)
      .map(([name, points]) => {
        const rule = device.state.thresholds?.[name];
        const limits = [rule?.above, rule?.below].filter(Number.isFinite);
        const moveCursor = (index) => {
          cursors.set(name, index);
          drawCharts(device);
        };
        const alarmed = Object.hasOwn(device.alarms, name);
        return chart({
          name,
          unit: format.unitOf(device, name),
          points,
          limits,
          alarmed,
          cursor: cursors.get(name),
          moveCursor,
        });
      });
    render(
      charts,
      elements.length
        ? elements
        : h("div.card", emptyState("No readings yet", "They appear with the next report.")),
    );
  }

  const left = h("div.stack", card("Commands", commandSender.element, commands), card("State", state));
  const right = h("div.stack", card("Settings", settings.element), card("Events", events));
  return { element: h("div.stack", head, charts, h("div.columns", left, right)), refresh };
}

function heading(device) {
  const back = h("a.back", { href: viewUrl("fleet") }, "Fleet", icon("chevron"));
  return h("div.title", back, h("h1", { dir: "auto" }, device.name), troubleTags(device));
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
    typeof value === "object" ? h("code.payload", JSON.stringify(value)) : String(value);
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

function commandList(commands) {
  const item = (command) =>
    h(
      "li",
      { key: command.id },
      h(
        "div.row",
        tag(TONES[command.outcome] ?? "neutral", command.outcome),
        h("span.grow", payload(command)),
        h("small", format.ago(command.age_s)),
      ),
      command.from_cloud && h("small", "From the cloud. "),
      command.expires_in_s != null && h("small", `Expires in ${format.duration(command.expires_in_s)}.`),
      command.reply && h("div.reply", payload(command.reply)),
    );
  return commands.length > 0 && h("ul.commands", commands.map(item));
}

function commandForm(device) {
  const choice = h("span.choice");
  const args = h("input.mono", {
    name: "args",
    placeholder: "none",
    spellcheck: "false",
    autocapitalize: "none",
  });
  let shownCommands;

  async function submit({ command, args, expiry }) {
    const answer = await api.post("commands", {
      device,
      command,
      arguments: parseArguments(args),
      expiry_s: Number(expiry) || null,
    });
    return answer.warning ? h("span.caution", answer.warning) : `Queued. ${deliveryEstimate(answer)}`;
  }

  function update(state) {
    const names = Array.isArray(state.commands)
      ? state.commands.filter((name) => typeof name === "string")
      : null;
    if (JSON.stringify(names) === shownCommands) return;
    shownCommands = JSON.stringify(names);
    const control = names
      ? select(
          "command",
          names.map((name) => [name, name]),
        )
      : h("input", { name: "command", required: true });
    const [output = ""] = Object.keys(state.outputs ?? {});
    control.onchange = () =>
      names && (args.value = control.value === "set" ? JSON.stringify({ output, value: true }) : "");
    choice.replaceChildren(control);
  }

  const fields = [
    field("Command", choice),
    field("Arguments (JSON)", args),
    field("Expires after", select("expiry", EXPIRIES)),
  ];
  return { element: form(submit, h("div.fields.command", fields, h("button.primary", "Send"))), update };
}

function parseArguments(text) {
  try {
    const value = JSON.parse(text.trim() || "{}");
    if (value?.constructor === Object) return value;
  } catch {
    // Invalid JSON gets the same message as JSON that is not an object.
  }
  throw new Error('The arguments must be a JSON object, such as {"output": "valve", "value": true}.');
}
