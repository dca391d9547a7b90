// The dashboard's entry point: navigation, the health banner, the login form and the polling loop.
//
// A view is a function of the URL's query and the gateway's status. It returns `{element, refresh}`, and optionally
// `close`. Each poll starts only after the previous one has ended, so requests never pile up on a slow connection.

import { actionGroup, afterEachAction, form } from "./shared/actions.js";
import * as api from "./shared/api.js";
import { emptyState, field, icon, viewUrl } from "./shared/components.js";
import { h, render } from "./shared/dom.js";
import * as format from "./shared/format.js";
import { alarmsView } from "./views/alarms.js";
import { deviceView } from "./views/device.js";
import { eventsView } from "./views/events.js";
import { fleetView } from "./views/fleet.js";
import { topicsView } from "./views/topics.js";
import { updatesView } from "./views/updates.js";
import { uplinkView } from "./views/uplink.js";

const VIEWS = {
  fleet: fleetView,
  device: deviceView,
  alarms: alarmsView,
  updates: updatesView,
  uplink: uplinkView,
  topics: topicsView,
  events: eventsView,
};
const TABS = ["fleet", "alarms", "updates", "uplink", "topics", "events"];
const MIN_POLL_PAUSE_MS = 1000;
const MAX_POLL_PAUSE_MS = 5000;

const byId = (id) => document.getElementById(id);
const tabOf = (name) => (name === "device" ? "fleet" : name);
const bannerBox = h("div");
const bannerActions = actionGroup();

// The view on screen. If `isCurrent`, it matches the URL and each poll refreshes it.
// Otherwise it stays only until the view for the URL has loaded.
let view = null;
let timer = 0;
let latestPoll = 0; // A poll that a later one has overtaken draws nothing.
let lastResponseAt = Date.now();

function route() {
  const [, name, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return {
    name: Object.hasOwn(VIEWS, name) ? name : "fleet",
    query: Object.fromEntries(new URLSearchParams(query)),
  };
}

function show(next) {
  view?.close?.();
  view = next;
  byId("view").replaceChildren(next.element);
}

async function refresh() {
  clearTimeout(timer);
  const [thisPoll, startedAt] = [++latestPoll, Date.now()];
  try {
    const status = await api.get("status");
    if (thisPoll !== latestPoll) return;
    drawLayout(status);
    const next = view?.isCurrent ? view : { ...VIEWS[route().name](route().query, status), isCurrent: true };
    await next.refresh();
    if (thisPoll !== latestPoll) return;
    if (next !== view) {
      show(next);
      scrollTo(0, history.state?.scrollY ?? 0);
    }
    lastResponseAt = Date.now();
    document.body.className = "";
  } catch (error) {
    if (thisPoll !== latestPoll) return;
    if (error.status === 401) return askForLogin(error.message);
    if (error.status >= 400 && error.status < 500) showError(error);
    else drawUnreachable(error);
  }
  const pause = Math.min(MAX_POLL_PAUSE_MS, Math.max(MIN_POLL_PAUSE_MS, 10 * (Date.now() - startedAt)));
  if (thisPoll === latestPoll && !document.hidden) timer = setTimeout(refresh, pause);
}

function drawLayout(status) {
  const { problems } = status;
  const current = tabOf(route().name);
  const worst = (list) => (list.some((each) => each.level === "critical") ? "critical" : list[0]?.level);
  const tab = (name) => {
    const level = worst(problems.filter((each) => tabOf(each.view) === name));
    const attributes = { href: viewUrl(name), "aria-current": name === current && "page" };
    return h("a", attributes, icon(name), format.capitalize(name), level && h("span.dot", { class: level }));
  };
  document.title = `${problems.length ? `(${problems.length}) ` : ""}${status.site} · Wakepost`;
  render(byId("site"), status.site);
  render(byId("tabs"), TABS.filter((name) => name !== "uplink" || status.rights.see_site).map(tab));
  render(
    byId("account"),
    status.user && [h("span", status.user), h("button.quiet", { onclick: logOut }, "Log out")],
  );
  render(bannerBox, problems.length ? problemBanner(worst(problems), status) : healthyBanner(status));
  render(
    byId("footer"),
    h("span", `Wakepost ${status.version}`),
    h("span", `up ${format.duration(status.uptime_s)}`),
    h("span", `${format.plural(status.clients, "client")} connected`),
    h("span", `${format.plural(status.messages, "message")} received`),
    h("span", `memory ${format.size(status.memory.used)} of ${format.size(status.memory.limit)}`),
  );
}

function banner(tone, title, ...content) {
  const mark = h("span.mark", icon({ good: "check", neutral: "limited" }[tone] ?? "alarm"));
  return h("div.banner", { class: tone }, mark, h("strong", { role: "status" }, title), ...content);
}

/** It speaks only for what the user may see. */
function healthyBanner({ devices, uplink, rights }) {
  const reporting = devices.awake + devices.asleep;
  const facts = [
    reporting > 0 && `${format.plural(reporting, "device")} on schedule.`,
    devices.new > 0 && `${format.plural(devices.new, "device")} never connected.`,
    !devices.all && (rights.see_all_devices ? "No device has reported yet." : "You may see no device."),
    uplink && "The uplink is connected.",
    !rights.see_site && "Your login shows only a part of this site.",
  ];
  const text = h("span", facts.filter(Boolean).join(" "));
  return rights.see_site ? banner("good", "All is well", text) : banner("neutral", "Limited view", text);
}

function problemBanner(level, { problems, rights }) {
  const dismiss = (key, count) => async () => {
    const { dismissed } = await api.post("problems/dismiss", { keys: [key], counts: { [key]: count } });
    return !dismissed && "It was not dismissed, because it had changed meanwhile.";
  };
  const item = ({ level, text, view, query, key, count }) =>
    h(
      "li",
      { key: key ?? JSON.stringify([view, query, text.replace(/\d/g, "")]) },
      h("a", { href: viewUrl(view, query) }, h("span.dot", { class: level }), text),
      key && rights.dismiss && bannerActions.button("Dismiss", dismiss(key, count), { class: "quiet" }),
    );
  return banner(level, "Needs attention", h("ul", problems.map(item)));
}

/** Replaces the view with an API error. Its first sentence is the title, and the rest is advice. */
function showError({ message }) {
  const [, cause, advice] = message.match(/^(.*?)(?:\. (.*))?$/s);
  document.body.className = "";
  if (view?.message !== message) show({ element: h("div.card", emptyState(cause, advice)), message });
}

function drawUnreachable(error) {
  if (view?.isLogin) return;
  const since = format.ago((Date.now() - lastResponseAt) / 1000);
  document.body.className = "unreachable";
  document.title = "(!) Wakepost";
  render(bannerBox, banner("critical", error.message, h("span", `Last updated ${since}. Trying again.`)));
}

function askForLogin(reason) {
  const submit = ({ name, password }) => api.logIn(name, password);
  document.body.className = "logged-out";
  document.title = "Wakepost";
  if (view?.isLogin) return;
  const name = h("input", { name: "name", autocomplete: "username", autocapitalize: "none", required: true });
  const password = h("input", {
    name: "password",
    type: "password",
    autocomplete: "current-password",
    required: true,
  });
  const fields = form(
    submit,
    field("Name", name),
    field("Password", password),
    h("button.primary", "Log in"),
  );
  const element = h("section.card.login", h("h1", "Log in"), h("p.faint", reason), fields);
  show({ element, isLogin: true });
  name.focus();
}

function logOut() {
  api.logOut();
  clearTimeout(timer);
  latestPoll += 1;
  askForLogin("You have logged out.");
}

function saveScroll() {
  if (view?.isCurrent) history.replaceState({ ...history.state, scrollY }, "");
}

// The browser would restore the scroll position before the view has loaded, so it is kept here instead.
history.scrollRestoration = "manual";
for (const type of ["scrollend", "click"]) addEventListener(type, saveScroll, { capture: true });
addEventListener("hashchange", async () => {
  if (view) view.isCurrent = false;
  await refresh();
  if (!view?.isLogin) byId("view").focus({ preventScroll: true });
});
addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  search.focus();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
afterEachAction(refresh);
byId("health").append(bannerBox, bannerActions.note);
refresh();
