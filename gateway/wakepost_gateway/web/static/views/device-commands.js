// The Commands card of the Device view: the form that sends a command, and the latest ones with their outcomes.

import { actionGroup, form } from "../shared/actions.js";
import * as api from "../shared/api.js";
import { card, field, payload, select, tag } from "../shared/components.js";
import { h, render } from "../shared/dom.js";
import * as format from "../shared/format.js";

const TONES = {
  queued: "info",
  unacknowledged: "warning",
  answered: "good",
  failed: "critical",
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

export function commandsCard(device) {
  const sender = commandForm(device);
  const actions = actionGroup();
  const list = h("div");

  const withdraw = (id) => async () => {
    const { withdrawn } = await api.post("commands/withdraw", { device, id });
    if (!withdrawn) throw new Error("It was too late to withdraw the command.");
    return "Withdrawn. The device will not receive it.";
  };

  function item(command, mayWithdraw) {
    const outcome = outcomeOf(command);
    return h(
      "li",
      { key: command.id },
      h(
        "div.row",
        tag(TONES[outcome] ?? "neutral", outcome),
        h("span.grow", payload(command)),
        h("small", format.ago(command.age_s)),
      ),
      h(
        "div.row",
        h(
          "small.grow",
          command.from_cloud && "From the cloud. ",
          outcome === "unacknowledged" && "It has gone to the device, and may have run. ",
          command.expires_in_s != null && `Expires in ${format.duration(command.expires_in_s)}.`,
        ),
        mayWithdraw && outcome === "queued" && actions.button("Withdraw", withdraw(command.id), { class: "quiet" }),
      ),
      command.reply && h("div.reply", payload(command.reply)),
    );
  }

  function update({ state, commands, may_command }) {
    sender.element.hidden = !may_command;
    sender.update(state);
    const items = commands.map((command) => item(command, may_command));
    render(
      list,
      !may_command && h("p.faint", "Your login may not send commands to this device."),
      items.length > 0 && h("ul.commands", items),
    );
  }

  return { element: card("Commands", sender.element, actions.note, list), update };
}

function outcomeOf({ outcome, failed, unacknowledged }) {
  return failed ? "failed" : unacknowledged ? "unacknowledged" : outcome;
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
    if (answer.repeated) return "The first attempt had arrived, so the command was not queued again.";
    return answer.warning ? h("span.caution", answer.warning) : `Queued. ${format.deliveryEstimate(answer)}`;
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
          choice.firstChild?.value,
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

export function parseArguments(text) {
  try {
    const value = JSON.parse(text.trim() || "{}");
    if (value?.constructor === Object) return value;
  } catch {
    // Invalid JSON gets the same message as JSON that is not an object.
  }
  throw new Error('The arguments must be a JSON object, such as {"output": "valve", "value": true}.');
}
