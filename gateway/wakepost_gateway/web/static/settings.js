// A device's settings. Only what the person changed is sent, and the gateway merges it into the rest.

import * as api from "./api.js";
import { h, render } from "./dom.js";
import * as format from "./format.js";
import { field, form, select } from "./parts.js";

const UNITS = [
  [1, "seconds"],
  [60, "minutes"],
  [3600, "hours"],
];
const LIMITS = ["below", "above", "hysteresis"];

const numeric = (value) => (Number.isFinite(value) ? value : null); // A device may report anything.

export function settingsForm(device, refresh) {
  const controls = h("div.stack");
  const waiting = h("span");
  let drawnFrom;
  let readers = [];

  async function submit() {
    const changes = {};
    for (const { path, read } of edited()) {
      const parent = path.slice(0, -1).reduce((table, key) => (table[key] ??= Object.create(null)), changes);
      parent[path.at(-1)] = read();
    }
    if (!Object.keys(changes).length) return "Nothing has been changed.";
    const answer = await api.post("config", { device, changes });
    [readers, drawnFrom] = [[], null];
    await refresh();
    return `Saved. ${arrival(answer)}`;
  }

  const edited = () => readers.filter(({ read, was }) => read() !== was);

  function watched(path, read, control) {
    readers.push({ path, read, was: read() });
    return control;
  }

  function period(label, key, seconds) {
    const [unit] = UNITS.findLast(([length]) => length === 1 || (seconds && seconds % length === 0));
    const amount = h("input", { type: "number", min: 0, step: "any", value: seconds && seconds / unit });
    const units = select(null, UNITS, unit);
    units.ariaLabel = `${label}: unit`;
    const read = () => (amount.value ? Math.round(amount.value * units.value) : null);
    return watched([key], read, h("div.period", field(label, amount), units));
  }

  function limit(name, key, value) {
    const input = h("input", { type: "number", step: "any", value, "aria-label": `${name} ${key}` });
    return watched(["thresholds", name, key], () => (input.value ? Number(input.value) : null), input);
  }

  function update({ state, config, config_waits, units }) {
    render(waiting, config_waits && h("span.tag.calm", "waits for the next wake"));
    const values = { ...state, ...config };
    const sensors = Object.keys(state.sensors ?? {}).filter((name) => Object.hasOwn(units, name));
    const fields = [...sensors, ...(state.battery == null ? [] : ["battery"])];
    const source = JSON.stringify([
      values.interval_s,
      values.sample_s,
      values.diagnostics,
      values.thresholds,
      fields,
    ]);
    if (source === drawnFrom || edited().length) return;
    [readers, drawnFrom] = [[], source];
    const diagnostics = h("input", { type: "checkbox", checked: values.diagnostics === true });
    const rule = (name) => [
      h("span", name, h("small", " ", name === "battery" ? "V" : units[name])),
      LIMITS.map((key) => limit(name, key, numeric(values.thresholds?.[name]?.[key]))),
    ];
    controls.replaceChildren(
      h(
        "div.fields",
        period("Report every", "interval_s", numeric(values.interval_s)),
        period("Sample every", "sample_s", numeric(values.sample_s)),
      ),
      h(
        "div.thresholds",
        fields.length > 0 && [["Alarm when", ...LIMITS].map((each) => h("small", each)), fields.map(rule)],
      ),
      watched(
        ["diagnostics"],
        () => diagnostics.checked,
        h("label.check", diagnostics, "Send diagnostics with each report"),
      ),
    );
  }

  return { element: form(submit, controls, h("div.row", h("button.primary", "Save"), waiting)), update };
}

/** When something that has just been sent to a device should reach it. */
export function arrival({ status, wake_in_s }) {
  if (status === "awake") return "The device is connected.";
  if (status !== "asleep") return `The device is ${status}, and takes it when it connects.`;
  return wake_in_s >= 1
    ? `The device wakes in about ${format.duration(wake_in_s)}.`
    : "It goes with the next wake.";
}
