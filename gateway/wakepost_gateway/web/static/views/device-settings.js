// The form for a device's settings. It shows the config that the gateway would merge a change into, over the settings
// that the device reports, and sends only the edited values.

import { form } from "../shared/actions.js";
import * as api from "../shared/api.js";
import { field, select, tag } from "../shared/components.js";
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
// A device keeps its flashed calibration unless it is given another, so an emptied box is saved as one of these.
const NO_CALIBRATION = { scale: 1, offset: 0 };
const SINGLE_PRECISION = 1e-6;

const numeric = (value) => (Number.isFinite(value) ? value : null); // Devices can report any JSON.

export function settingsForm(name) {
  const boxes = h("fieldset.stack");
  const notice = h("p.caution");
  const save = h("button.primary", "Save");
  const waiting = h("span");
  let device;
  let shownFields; // As JSON.
  // Each has its `path` in the config, `input`, `read` and `write`, and the value last written to it as `initial`.
  let controls = [];

  const isEdited = ({ read, initial }) => read() !== initial;

  async function submit() {
    const edited = controls.filter(isEdited);
    if (!edited.length && !device.errors.config) return "Nothing has been changed.";
    const sent = edited.map(({ read }) => read()); // The user may type on before the answer comes.
    const answer = await api.post("config", { device: name, changes: changesFrom(edited) });
    edited.forEach((control, index) => (control.initial = sent[index]));
    return `Saved. ${format.deliveryEstimate(answer)}`;
  }

  function changesFrom(edited) {
    const changes = {};
    for (const { path, read } of edited) {
      const parent = path.slice(0, -1).reduce((table, key) => (table[key] ??= Object.create(null)), changes);
      parent[path.at(-1)] = read() ?? NO_CALIBRATION[path.at(-1)] ?? null;
    }
    // The sample period depends on the interval, so it is stated unless it already follows the interval by itself.
    const [interval, sample] = controls.map(({ read }) => read());
    const isStated = sample != null || "sample_s" in changes || "sample_s" in device.settings;
    if (isStated && ("interval_s" in changes || "sample_s" in changes)) changes.sample_s = sample ?? interval;
    return changes;
  }

  function period(label, key, placeholder) {
    const input = h("input", { type: "number", min: 0, step: "any", placeholder });
    const units = select(null, UNITS);
    units.ariaLabel = `${label}: unit`;
    const read = () => (input.value ? Math.round(input.value * units.value) : null);
    function write(seconds) {
      [units.value] = UNITS.findLast(([length]) => length === 1 || (seconds && seconds % length === 0));
      input.value = seconds == null ? "" : seconds / units.value;
    }
    controls.push({ path: [key], input, read, write, initial: null });
    return h("div.period", field(label, input), units);
  }

  function fieldSetting(fieldName, key) {
    const input = h("input", { type: "number", step: "any", "aria-label": `${fieldName} ${key}` });
    const inMinutes = key === "for";
    const number = () => (inMinutes ? Math.round(input.value * 60) : Number(input.value));
    const read = () => (input.value ? number() : null);
    const write = (value) => (input.value = (inMinutes && value ? Number((value / 60).toFixed(3)) : value) ?? "");
    controls.push({ path: ["thresholds", fieldName, key], input, read, write, initial: null });
    return input;
  }

  function diagnostics() {
    const input = h("input", { type: "checkbox" });
    const write = (value) => (input.checked = value);
    controls.push({ path: ["diagnostics"], input, read: () => input.checked, write, initial: false });
    return h("label.check", input, "Send diagnostics with each report");
  }

  function build(fields) {
    const table = ([title, columns]) => {
      const keys = Object.keys(columns);
      const row = (each) => [
        h("span", each, h("small", " ", each === "battery" ? "V" : device.units[each])),
        keys.map((key) => fieldSetting(each, key)),
      ];
      const headings = [title, ...Object.values(columns)].map((each) => h("small", each));
      return h("div.thresholds", { style: `--columns: ${keys.length}` }, fields.length > 0 && [headings, fields.map(row)]);
    };
    controls = [];
    boxes.replaceChildren(
      h("div.fields", period("Report every", "interval_s"), period("Sample every", "sample_s", "each report")),
      ...TABLES.map(table),
      diagnostics(),
    );
  }

  function update(latest) {
    device = latest;
    const { state, settings, errors, units, may_configure } = device;
    const sensors = Object.keys(state.sensors ?? {}).filter((each) => Object.hasOwn(units, each));
    const fields = [...sensors, ...(state.battery == null ? [] : ["battery"])];
    if (JSON.stringify(fields) !== shownFields) build(fields);
    shownFields = JSON.stringify(fields);

    const wanted = wantedSettings(state, settings);
    for (const control of controls) {
      const value = valueAt(wanted, control.path);
      if (!isEdited(control) && value !== control.initial) control.write((control.initial = value));
      control.input.classList.toggle("pending", !isSame(value, valueAt(state, control.path)));
    }
    controls[0].input.required = controls[0].initial != null; // Without it, the device would go back to its flashed one.
    boxes.disabled = save.hidden = !may_configure;
    render(notice, errors.config && "The device refused its last config. Save replaces that with what is shown here.");
    render(
      waiting,
      boxes.querySelector(".pending")
        ? tag("info", "The marked values are not on the device yet")
        : device.config_waits && tag("info", "waits for the next wake"),
    );
  }

  return { element: form(submit, notice, boxes, h("div.row", save, waiting)), update };
}

/** The settings that the device will have once it has taken its config. */
function wantedSettings(state, config) {
  const wanted = { ...state, ...config };
  if (!("sample_s" in config) && state.sample_s === state.interval_s) wanted.sample_s = wanted.interval_s;
  const rules = Object.keys({ ...state.thresholds, ...wanted.thresholds }).map((name) => {
    const { scale, offset } = state.thresholds?.[name] ?? {};
    return [name, { scale, offset, ...wanted.thresholds?.[name] }];
  });
  return { ...wanted, thresholds: Object.fromEntries(rules) };
}

/** The value for a control. That of "Sample every" is null if the device samples once for each report. */
function valueAt(settings, path) {
  const value = path.reduce((table, key) => table?.[key], settings);
  if (path[0] === "diagnostics") return value === true;
  return path[0] === "sample_s" && value >= settings.interval_s ? null : numeric(value);
}

/** A device reports its settings in single precision. */
function isSame(wanted, reported) {
  const areNumbers = Number.isFinite(wanted) && Number.isFinite(reported);
  return areNumbers ? Math.abs(wanted - reported) <= SINGLE_PRECISION * Math.abs(wanted) : wanted === reported;
}
