// The forms that send one setting or one command to all of the devices that the Fleet view has selected.

import { confirmDialog, form } from "../shared/actions.js";
import * as api from "../shared/api.js";
import { field, select } from "../shared/components.js";
import { h, render } from "../shared/dom.js";
import * as format from "../shared/format.js";
import { parseArguments } from "./device-commands.js";

const NO_LIMIT = 1e9;
const minutes = (text) => Math.round(60 * Number(text));
// For each setting: its label, how to read its value, and whether it belongs to a field.
const SETTINGS = {
  interval_s: ["Report every (minutes)", minutes, false],
  sample_s: ["Sample every (minutes)", minutes, false],
  above: ["Alarm above", Number, true],
  below: ["Alarm below", Number, true],
  hysteresis: ["Alarm hysteresis", Number, true],
  for: ["Alarm after (minutes)", minutes, true],
  change: ["Report on a change of", Number, true],
  scale: ["Multiply by", Number, true],
  offset: ["Then add", Number, true],
};

/** `choices` is the view's current selection, as arguments for the list of devices. */
export function fleetActions(choices, rights) {
  const title = h("summary");
  const setting = select("key", Object.entries(SETTINGS).map(([key, [label]]) => [key, label]));
  const fieldName = h("input", { name: "name", placeholder: "temperature", required: true, disabled: true });
  setting.onchange = () => void (fieldName.disabled = !SETTINGS[setting.value][2]);

  function configure({ key, name, value }) {
    const [label, parse, isOfField] = SETTINGS[key];
    const change = { [key]: value ? parse(value) : null };
    const detail = `${isOfField ? `${name.trim()}: ` : ""}${label}: ${value || "remove this setting"}`;
    return sendToAll("config", { changes: isOfField ? { thresholds: { [name.trim()]: change } } : change }, detail);
  }

  function command({ command, text }) {
    const body = { command: command.trim(), arguments: parseArguments(text) };
    return sendToAll("commands", body, `Command: ${command} ${text}`);
  }

  async function sendToAll(path, body, detail) {
    const { devices } = await api.get("devices", { ...choices, limit: NO_LIMIT, fresh: true });
    const items = devices.map((each) => each.name);
    const question = `Send this to ${format.plural(items.length, "device")}?`;
    if (!(await confirmDialog({ question, detail, verb: "Send", items }))) return "";
    const { queued, refused, repeated } = await api.post(path, { devices: items.join(","), ...body });
    if (repeated) return "The first attempt had arrived, so it was not sent again.";
    const [note, failures] = [`Queued for ${format.plural(queued, "device")}.`, Object.entries(refused)];
    if (failures.length) throw new Error(`${note} Refused for ${failures.length}, such as ${failures[0].join(": ")}.`);
    return note;
  }

  const value = h("input", { name: "value", type: "number", step: "any", placeholder: "empty removes it" });
  const settingFields = [field("Setting", setting), field("Field", fieldName), field("Value", value)];
  const commandFields = [
    field("Command", h("input", { name: "command", placeholder: "read", required: true })),
    field("Arguments, as JSON", h("input", { name: "text", placeholder: '{"output": "valve", "value": true}' })),
  ];
  const element = h(
    "details.card.fleet-actions",
    title,
    form(configure, h("div.row", settingFields, h("button.primary", "Set for all"))),
    form(command, h("div.row", commandFields, h("button.primary", "Send to all"))),
  );

  function update(found) {
    element.hidden = found < 2 || !rights.change_devices;
    render(title, `Send a setting or a command to these ${format.plural(found, "device")}`);
  }

  return { element, update };
}
