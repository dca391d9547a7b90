// The form for a device's settings. It sends only the edited values, which the gateway merges into the device's config.

import { form } from "../shared/actions.js";
import * as api from "../shared/api.js";
import { field, select } from "../shared/components.js";
import { h, render } from "../shared/dom.js";
import * as format from "../shared/format.js";

const UNITS = [
  [1, "seconds"],
  [60, "minutes"],
  [3600, "hours"],
];
// The tables of settings that each field has. A column is a key and its heading.
const TABLES = [
  ["Alarm when", { below: "below", above: "above", hysteresis: "hysteresis", for: "for minutes" }],
  ["Readings", { change: "report on change of", scale: "multiply by", offset: "then add" }],
];

const numeric = (value) => (Number.isFinite(value) ? value : null); // Devices can report any JSON.

export function settingsForm(device) {
  const controls = h("div.stack");
  const waiting = h("span");
  let shownSettings; // As JSON. The form is redrawn when these change, unless the user has unsaved edits.
  let inputs = []; // For each control: its path in the config, a function to read it, and its initial value.

  async function submit() {
    const changes = {};
    for (const { path, read } of edited()) {
      const parent = path.slice(0, -1).reduce((table, key) => (table[key] ??= Object.create(null)), changes);
      parent[path.at(-1)] = read();
    }
    if (!Object.keys(changes).length) return "Nothing has been changed.";
    const answer = await api.post("config", { device, changes });
    [inputs, shownSettings] = [[], null];
    return `Saved. ${deliveryEstimate(answer)}`;
  }

  const edited = () => inputs.filter(({ read, initial }) => read() !== initial);

  function track(path, read, control) {
    inputs.push({ path, read, initial: read() });
    return control;
  }

  function period(label, key, seconds) {
    const [unit] = UNITS.findLast(([length]) => length === 1 || (seconds && seconds % length === 0));
    const amount = h("input", { type: "number", min: 0, step: "any", value: seconds && seconds / unit });
    const units = select(null, UNITS, unit);
    units.ariaLabel = `${label}: unit`;
    const read = () => (amount.value ? Math.round(amount.value * units.value) : null);
    return track([key], read, h("div.period", field(label, amount), units));
  }

  function fieldSetting(name, key, stored) {
    const inMinutes = key === "for";
    const value = inMinutes && stored ? Number((stored / 60).toFixed(3)) : stored;
    const input = h("input", { type: "number", step: "any", value, "aria-label": `${name} ${key}` });
    const number = () => (inMinutes ? Math.round(input.value * 60) : Number(input.value));
    return track(["thresholds", name, key], () => (input.value ? number() : null), input);
  }

  function update({ state, config, config_waits, units }) {
    render(waiting, config_waits && h("span.tag.info", "waits for the next wake"));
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
    if (source === shownSettings || edited().length) return;
    [inputs, shownSettings] = [[], source];
    const diagnostics = h("input", { type: "checkbox", checked: values.diagnostics === true });
    const table = ([title, columns]) => {
      const keys = Object.keys(columns);
      const row = (name) => [
        h("span", name, h("small", " ", name === "battery" ? "V" : units[name])),
        keys.map((key) => fieldSetting(name, key, numeric(values.thresholds?.[name]?.[key]))),
      ];
      const headings = [title, ...Object.values(columns)].map((each) => h("small", each));
      return h(`div.thresholds.columns-${keys.length}`, fields.length > 0 && [headings, fields.map(row)]);
    };
    controls.replaceChildren(
      h(
        "div.fields",
        period("Report every", "interval_s", numeric(values.interval_s)),
        period("Sample every", "sample_s", numeric(values.sample_s)),
      ),
      ...TABLES.map(table),
      track(
        ["diagnostics"],
        () => diagnostics.checked,
        h("label.check", diagnostics, "Send diagnostics with each report"),
      ),
    );
  }

  return { element: form(submit, controls, h("div.row", h("button.primary", "Save"), waiting)), update };
}

/** A sentence on when a command or setting that was just sent should reach the device. */
export function deliveryEstimate({ status, wake_in_s }) {
  if (status === "awake") return "The device is connected.";
  if (status !== "asleep") return `The device is ${status}, and will receive it when it connects.`;
  return wake_in_s >= 1
    ? `The device wakes in about ${format.duration(wake_in_s)}.`
    : "The device will receive it at its next wake.";
}
