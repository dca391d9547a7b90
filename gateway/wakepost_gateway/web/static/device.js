// One device: its readings, state, commands, settings and events.

import * as api from "./api.js";
import { chart } from "./chart.js";
import { h, render } from "./dom.js";
import { eventList } from "./events.js";
import { troubles, unitOf } from "./fleet.js";
import * as format from "./format.js";
import {
  card,
  empty,
  facts,
  field,
  figure,
  form,
  icon,
  link,
  payload,
  select,
  status,
  tag,
} from "./parts.js";
import { arrival, settingsForm } from "./settings.js";

const MOST_CHARTS = 40;
const TONES = {
  queued: "calm",
  delivered: "plain",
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
  const sender = commandForm(name, refresh);
  const settings = settingsForm(name, refresh);

  function draw([device, happened]) {
    render(head, heading(device), figures(device));
    drawCharts(device);
    render(state, stateFacts(device));
    render(commands, commandList(device.commands));
    render(
      events,
      happened.events.length ? eventList(happened.events) : h("p.faint", "Nothing has gone wrong lately."),
    );
    sender.update(device.state);
    settings.update(device);
  }

  function drawCharts(device) {
    const drawn = Object.entries(device.history)
      .slice(0, MOST_CHARTS)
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
          unit: unitOf(device, name),
          points,
          limits,
          alarmed,
          cursor: cursors.get(name),
          moveCursor,
        });
      });
    render(
      charts,
      drawn.length ? drawn : h("div.card", empty("No readings yet", "They appear with the next report.")),
    );
  }

  const left = h("div.stack", card("Commands", sender.element, commands), card("State", state));
  const right = h("div.stack", card("Settings", settings.element), card("Events", events));
  return { element: h("div.stack", head, charts, h("div.columns", left, right)), refresh };
}

function heading(device) {
  const back = h("a.back", { href: link("fleet") }, "Fleet", icon("chevron"));
  return h("div.title", back, h("h1", { dir: "auto" }, device.name), troubles(device));
}

function figures(device) {
  const or = (value, show) => (value == null ? "–" : show(value));
  return h(
    "dl.figures.card",
    figure("Status", status(device.status), format.outlook(device)),
    figure("Last seen", format.ago(device.seen_age_s)),
    figure("Reports every", or(device.interval_s, format.duration)),
    figure(
      "Battery",
      or(device.battery, (volts) => `${volts.toFixed(2)}\u00a0V`),
    ),
    figure(
      "Signal",
      or(device.signal, (dbm) => format.quantity(dbm, "dBm")),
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
  return facts([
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
        tag(TONES[command.outcome] ?? "plain", command.outcome),
        h("span.grow", payload(command)),
        h("small", format.ago(command.age_s)),
      ),
      command.from_cloud && h("small", "From the cloud. "),
      command.expires_in_s != null && h("small", `Expires in ${format.duration(command.expires_in_s)}.`),
      command.reply && h("div.reply", payload(command.reply)),
    );
  return commands.length > 0 && h("ul.commands", commands.map(item));
}

function commandForm(device, refresh) {
  const choice = h("span.choice");
  const args = h("input.mono", {
    name: "args",
    placeholder: "none",
    spellcheck: "false",
    autocapitalize: "none",
  });
  let offered;

  async function submit({ command, args, expiry }) {
    const answer = await api.post("commands", {
      device,
      command,
      arguments: parsed(args),
      expiry_s: Number(expiry) || null,
    });
    await refresh();
    return answer.warning ? h("span.caution", answer.warning) : `Queued. ${arrival(answer)}`;
  }

  function update(state) {
    const names = Array.isArray(state.commands)
      ? state.commands.filter((name) => typeof name === "string")
      : null;
    if (JSON.stringify(names) === offered) return;
    offered = JSON.stringify(names);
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

function parsed(text) {
  try {
    const value = JSON.parse(text.trim() || "{}");
    if (value?.constructor === Object) return value;
  } catch {
    // Told below.
  }
  throw new Error('The arguments must be a JSON object, such as {"output": "valve", "value": true}.');
}
