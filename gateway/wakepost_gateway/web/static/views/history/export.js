// The Export button, and its dialog.

import { form } from "../../shared/actions.js";
import * as api from "../../shared/api.js";
import { field, select } from "../../shared/components.js";
import { h } from "../../shared/dom.js";
import * as format from "../../shared/format.js";

const FORMATS = [
  ["xlsx", "Workbook"],
  ["csv", "CSV"],
  ["jsonl", "JSON Lines"],
];
const CONTENTS = [
  ["readings", "Readings"],
  ["summary", "Daily summary"],
  ["alarms", "Alarms"],
];
const TIME_ZONE = Intl.DateTimeFormat().resolvedOptions().timeZone;
const REVOKE_AFTER_MS = 60_000;

/** `suggest` returns what the dialog starts with: `devices`, and the Unix times `from` and `to`. All are optional. */
export function exportButton(suggest = () => ({})) {
  return h("button", { type: "button", onclick: () => openDialog(suggest()) }, "Export");
}

function openDialog({ devices, from, to }) {
  const dateInput = (name, time) => h("input", { name, type: "date", value: time && isoDate(time) });
  const dialog = h(
    "dialog.export",
    { "aria-label": "Export" },
    h("h2", "Export"),
    h(
      "p",
      `Days and times are those of ${TIME_ZONE}. A workbook of readings has the summary and the alarms too.`,
    ),
    form(
      download,
      field(
        "Devices",
        h("input", { name: "devices", value: devices, placeholder: "All, or such as freezer-*" }),
      ),
      h("div.fields", field("First day", dateInput("from", from)), field("Last day", dateInput("to", to))),
      h(
        "div.fields",
        field("Contents", select("contents", CONTENTS)),
        field("Format", select("format", FORMATS)),
      ),
      h(
        "div.row.end",
        h("button", { type: "button", onclick: () => dialog.close() }, "Close"),
        h("button.primary", "Download"),
      ),
    ),
  );
  dialog.onclose = () => dialog.remove();
  document.body.append(dialog);
  dialog.showModal();
}

async function download({ contents, ...choices }) {
  const query = Object.fromEntries(Object.entries(choices).filter(([, value]) => value.trim()));
  if (contents !== "readings") query[contents] = true;
  const data = await api.getFile("export", { ...query, timezone: TIME_ZONE });
  // Excel reads a CSV file as UTF-8 only if it starts with a byte order mark.
  const href = URL.createObjectURL(new Blob(choices.format === "csv" ? ["\ufeff", data] : [data]));
  const name = `wakepost-${contents}.${choices.format}`;
  h("a", { href, download: name }).click();
  setTimeout(() => URL.revokeObjectURL(href), REVOKE_AFTER_MS);
  return `Downloaded ${name}, ${format.size(data.size)}.`;
}

function isoDate(time) {
  const date = new Date(1000 * time);
  return new Date(date - 60_000 * date.getTimezoneOffset()).toISOString().slice(0, 10);
}
