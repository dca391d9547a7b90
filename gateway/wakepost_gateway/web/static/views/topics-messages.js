// The parts of the Topics view that subscribe to a filter, publish a message and list a message's properties.

import { form } from "../shared/actions.js";
import * as api from "../shared/api.js";
import { breakable, factList, field, payload, select, tag } from "../shared/components.js";
import { h, render } from "../shared/dom.js";
import * as format from "../shared/format.js";

const MAX_MESSAGES = 100;
const VERBATIM = { spellcheck: "false", autocapitalize: "none", autocomplete: "off" };

export function messageFacts({ qos, size, expiry_s, properties: { user = [], ...named } }) {
  return factList([
    ["QoS", qos],
    ["size", format.size(size)],
    ["expires", expiry_s == null ? "never" : `in ${format.duration(expiry_s)}`],
    ...Object.entries(named).map(([name, value]) => [name.replaceAll("_", " "), value]),
    ...user.map(([name, value]) => ["user property", `${name} = ${value}`]),
  ]);
}

export function subscribeForm(initialFilter) {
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
      for await (const { messages, skipped } of api.streamLines("messages", { filter }, signal)) {
        render(note, skipped ? "Too much to show: these are samples." : `Listening to ${filter}`);
        for (const message of messages) log.prepend(entry(message));
        while (log.children.length > MAX_MESSAGES) log.lastChild.remove();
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

  const filter = h("input.mono", { name: "filter", value: initialFilter, required: true, ...VERBATIM });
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
    message.retain && tag("neutral", "retained"),
    h("small", `QoS\u00a0${message.qos}`),
    h("small", format.timeOfDay(0)),
  ];
  return h("li", h("div.row", h("code.topic.grow", breakable(message.topic)), marks), payload(message), properties);
}

export function publishForm() {
  async function submit({ topic, payload, encoding, qos, retain }) {
    const { heard, repeated } = await api.post("publish", {
      topic,
      payload,
      encoding,
      qos: Number(qos),
      retain: Boolean(retain),
    });
    if (repeated) return "The first attempt had arrived, so it was not published again.";
    return heard || retain ? "Published." : "Published. No MQTT client subscribes to it.";
  }
  return form(
    submit,
    field("Topic", h("input.mono", { name: "topic", required: true, ...VERBATIM })),
    field("Payload", h("textarea.mono", { name: "payload", rows: 2, ...VERBATIM })),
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
