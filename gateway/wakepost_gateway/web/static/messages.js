// Listening to a filter, and publishing.

import * as api from "./api.js";
import { h, render } from "./dom.js";
import * as format from "./format.js";
import { facts, field, form, payload, select, tag } from "./parts.js";

const KEPT = 100;
const CODE = { spellcheck: "false", autocapitalize: "none", autocomplete: "off" };

export function messageFacts({ qos, size, expiry_s, properties: { user = [], ...named } }) {
  return facts([
    ["QoS", qos],
    ["size", format.size(size)],
    ["expires", expiry_s == null ? "never" : `in ${format.duration(expiry_s)}`],
    ...Object.entries(named).map(([name, value]) => [name.replaceAll("_", " "), value]),
    ...user.map(([name, value]) => ["user property", `${name} = ${value}`]),
  ]);
}

export function listener(suggestion) {
  const button = h("button.primary", "Subscribe");
  const note = h("p.outcome", { role: "status" });
  const log = h("ol.log", { tabindex: -1 });
  let subscription = null;

  const stop = () => subscription?.abort();

  async function listen(filter) {
    const { signal } = (subscription = new AbortController());
    render(button, "Stop");
    log.replaceChildren();
    try {
      for await (const { messages, skipped } of api.lines("messages", { filter }, signal)) {
        render(note, skipped ? "Too much to show: these are samples." : `Listening to ${filter}`);
        for (const message of messages) log.prepend(entry(message));
        while (log.children.length > KEPT) log.lastChild.remove();
      }
      render(note, h("span.failure", "The gateway ended the subscription."));
    } catch (error) {
      render(
        note,
        !signal.aborted && h("span.failure", error.status ? error.message : "The subscription was lost."),
      );
    }
    subscription = null;
    render(button, "Subscribe");
  }

  const filter = h("input.mono", { name: "filter", value: suggestion, required: true, ...CODE });
  const submit = ({ filter }) => void (subscription ? stop() : listen(filter));
  return {
    element: h("div", form(submit, h("div.fields.wide", field("Filter", filter), button)), note, log),
    stop,
  };
}

function entry(message) {
  const properties =
    Object.keys(message.properties).length > 0 &&
    h("details", h("summary", "Properties"), messageFacts(message));
  const marks = [
    message.retain && tag("plain", "retained"),
    h("small", `QoS\u00a0${message.qos}`),
    h("small", format.clock(0)),
  ];
  return h("li", h("div.row", h("code.topic.grow", message.topic), marks), payload(message), properties);
}

export function publisher(refresh) {
  async function submit({ topic, payload, encoding, qos, retain }) {
    const { heard } = await api.post("publish", {
      topic,
      payload,
      encoding,
      qos: Number(qos),
      retain: Boolean(retain),
    });
    await refresh();
    return heard || retain ? "Published." : "Published. No MQTT client subscribes to it.";
  }
  return form(
    submit,
    field("Topic", h("input.mono", { name: "topic", required: true, ...CODE })),
    field("Payload", h("textarea.mono", { name: "payload", rows: 2, ...CODE })),
    h(
      "div.row.bottom",
      field(
        "Format",
        select("encoding", [
          ["text", "Text"],
          ["hex", "Hex"],
        ]),
      ),
      field(
        "QoS",
        select(
          "qos",
          [0, 1, 2].map((qos) => [qos, qos]),
          1,
        ),
      ),
      h("label.check.grow", h("input", { type: "checkbox", name: "retain" }), "Retain"),
      h("button.primary", "Publish"),
    ),
  );
}
