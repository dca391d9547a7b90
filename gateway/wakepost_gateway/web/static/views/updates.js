// The Updates view: who runs what, who still waits, and each rollout's progress.
//
// An update is code on a device, so only the command line on the gateway can start or revert one.

import { actionGroup, confirmDialog } from "../shared/actions.js";
import * as api from "../shared/api.js";
import { card, emptyState, factList, figure, tag, viewUrl } from "../shared/components.js";
import { h, render } from "../shared/dom.js";
import * as format from "../shared/format.js";

const SUCCESSES = ["confirmed", "up to date"];
const FAILURES = ["rolled back", "failed", "left out"];
const STATES = {
  running: ["info", "running"],
  canary: ["info", "canaries first"],
  done: ["good", "done"],
  stopped: ["critical", "stopped"],
  cancelled: ["neutral", "cancelled"],
};
export const WAITS = {
  update_waits: "Waiting for an update",
  config_waits: "Waiting for a setting",
  needs_usb: "Needing USB once",
};

export function updatesView() {
  const [figures, builds, list] = ["dl.figures.card", "div", "div"].map((each) => h(each));
  const actions = actionGroup();
  const load = () => Promise.all([api.get("devices", { limit: 0 }), api.get("rollouts")]);
  const refresh = api.refresher(load, draw);

  function draw([fleet, { rollouts }]) {
    const link = (query, text) => h("a", { href: viewUrl("fleet", query) }, text);
    const count = ([only, label]) => figure(label, link({ only }, format.number(fleet.counts[only])));
    const build = ([name, count]) => [h("code", name), link({ build: name }, format.plural(count, "device"))];
    const running = Object.entries(fleet.builds);
    render(figures, Object.entries(WAITS).map(count));
    render(builds, running.length ? factList(running.map(build)) : h("p.faint", "No device has named its build."));
    render(list, rollouts.length ? h("ul.rollouts", rollouts.map(item)) : noRollouts());
  }

  function item(rollout) {
    const { number, summary, state, phases, failures, reverted_by } = rollout;
    const canCancel = state === "running" || state === "canary";
    const [tone, label] = STATES[state];
    return h(
      "li",
      { key: number },
      h(
        "div.row",
        h("strong", `Rollout ${number}`),
        tag(state === "done" && failures.length ? "warning" : tone, label),
        reverted_by && tag("neutral", `reverted by ${reverted_by}`),
        h("small", format.ago(rollout.age_s)),
        canCancel && actions.button("Cancel", () => cancel(rollout), { class: "quiet" }),
      ),
      h("p.changes", summary),
      progressBar(rollout),
      h("p.faint", Object.entries(phases).map(([phase, count]) => `${format.number(count)} ${phase}`).join(", ")),
      failures.map(({ name, phase, cause }) =>
        h("p", h("a", { href: viewUrl("device", { name }) }, name), ` ${phase}: ${cause}`),
      ),
    );
  }

  async function cancel({ number, summary }) {
    const detail = `Devices that have not tried it will not get it (${summary}). The others keep it.`;
    const question = `Cancel rollout ${number}?`;
    if (!(await confirmDialog({ question, detail, verb: "Withdraw it", decline: "Keep it" }))) return "";
    await api.post("rollouts/cancel", { number });
    return `Cancelled. On the gateway, \`wakepost rollout revert ${number}\` takes back the devices that have it.`;
  }

  const element = h("div.stack", figures, card("Rollouts", list, actions.note), card("Builds", builds));
  return { element, refresh };
}

/** Tags for what a device still waits for, and for an update that it has not kept. */
export function waitTags({ update, errors, config_waits, needs_usb }) {
  return [
    update && (update.queued > 0 || !errors.update) && updateTag(update),
    config_waits && tag("info", "setting waits"),
    needs_usb && tag("neutral", { title: "Flash it once, and then it updates over the air" }, "needs USB"),
  ];
}

function updateTag({ phase, cause, received, size }) {
  if (phase === "not reported") return tag("info", { title: "It is sent at the first report" }, "update waits");
  const progress = phase === "downloading" ? ` ${format.percent(received, size)}` : "";
  return tag(FAILURES.includes(phase) ? "warning" : "info", { title: cause }, `update: ${phase}${progress}`);
}

function progressBar({ number, phases, total, unfinished }) {
  const part = (tone, count) => h("i", { class: tone, style: `width: ${(100 * count) / (total || 1)}%` });
  const attributes = {
    role: "progressbar",
    "aria-label": `Rollout ${number}`,
    "aria-valuemax": total,
    "aria-valuenow": total - unfinished,
  };
  const count = (names) => names.reduce((sum, phase) => sum + (phases[phase] ?? 0), 0);
  return h("div.meter", attributes, part("good", count(SUCCESSES)), part("critical", count(FAILURES)));
}

function noRollouts() {
  return emptyState("No rollouts yet", "On the gateway, ", h("code", "wakepost update"), " starts one.");
}
