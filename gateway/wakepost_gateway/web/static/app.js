// The frame around the views: navigation, the health banner, the login, and the loop that keeps all fresh.
//
// A view is a function of the address's query and the gateway's status. It returns its element, a `refresh`,
// and perhaps a `close`. The page asks again only after its last answer, so a slow browser just sees less.

import * as api from "./api.js";
import { deviceView } from "./device.js";
import { h, render } from "./dom.js";
import { eventsView } from "./events.js";
import { fleetView } from "./fleet.js";
import * as format from "./format.js";
import { empty, field, form, icon, link } from "./parts.js";
import { topicsView } from "./topics.js";
import { uplinkView } from "./uplink.js";

const VIEWS = {
  fleet: fleetView,
  device: deviceView,
  uplink: uplinkView,
  topics: topicsView,
  events: eventsView,
};
const TABS = ["fleet", "uplink", "topics", "events"];
const SHORTEST_PAUSE_MS = 1000;
const LONGEST_PAUSE_MS = 5000;

const byId = (id) => document.getElementById(id);
const tabOf = (name) => (name === "device" ? "fleet" : name);

let view = null; // One that `lasts` is refreshed. Any other is replaced as soon as its successor has loaded.
let timer = 0;
let round = 0;
let answeredAt = Date.now();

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
  const [thisRound, startedAt] = [++round, Date.now()];
  try {
    const status = await api.get("status");
    if (thisRound !== round) return;
    drawFrame(status);
    const next = view?.lasts ? view : { ...VIEWS[route().name](route().query, status), lasts: true };
    await next.refresh();
    if (thisRound !== round) return;
    if (next !== view) show(next);
    answeredAt = Date.now();
    document.body.className = "";
  } catch (error) {
    if (thisRound !== round) return;
    if (error.status === 401) return askForLogin(error);
    if (error.status >= 400 && error.status < 500) explain(error);
    else drawSilence(error);
  }
  const pause = Math.min(LONGEST_PAUSE_MS, Math.max(SHORTEST_PAUSE_MS, 10 * (Date.now() - startedAt)));
  if (thisRound === round && !document.hidden) timer = setTimeout(refresh, pause);
}

function drawFrame(status) {
  const { problems } = status;
  const current = tabOf(route().name);
  const worst = (list) => (list.some((each) => each.level === "critical") ? "critical" : list[0]?.level);
  const tab = (name) => {
    const level = worst(problems.filter((each) => tabOf(each.view) === name));
    const attributes = { href: link(name), "aria-current": name === current && "page" };
    return h("a", attributes, icon(name), format.capital(name), level && h("span.dot", { class: level }));
  };
  document.title = `${problems.length ? `(${problems.length}) ` : ""}${status.site} · Wakepost`;
  render(byId("site"), status.site);
  render(byId("tabs"), TABS.map(tab));
  render(
    byId("account"),
    status.user && [h("span", status.user), h("button.quiet", { onclick: logOut }, "Log out")],
  );
  render(byId("health"), problems.length ? troubles(worst(problems), problems) : allWell(status));
  render(
    byId("footer"),
    h("span", `Wakepost ${status.version}`),
    h("span", `up ${format.duration(status.uptime_s)}`),
    h("span", `${format.plural(status.clients, "client")} connected`),
    h("span", `${format.plural(status.messages, "message")} received`),
  );
}

function banner(tone, title, ...content) {
  const mark = h("span.mark", icon(tone === "good" ? "well" : "alarm"));
  return h("div.banner", { class: tone }, mark, h("strong", { role: "status" }, title), ...content);
}

function allWell({ devices, uplink }) {
  const reporting = devices.awake + devices.asleep;
  const fleet = reporting
    ? `${format.plural(reporting, "device")} on schedule`
    : "No device has reported yet";
  return banner("good", "All is well", h("span", fleet, uplink && ", and the uplink is connected", "."));
}

function troubles(level, problems) {
  const item = ({ level, text, view, query }) =>
    h(
      "li",
      { key: JSON.stringify([view, query, text.replace(/\d/g, "")]) },
      h("a", { href: link(view, query) }, h("span.dot", { class: level }), text),
    );
  return banner(level, "Needs attention", h("ul", problems.map(item)));
}

function explain({ message }) {
  const [, cause, advice] = message.match(/^(.*?)(?:\. (.*))?$/s);
  document.body.className = "";
  if (view?.message !== message) show({ element: h("div.card", empty(cause, advice)), message });
}

function drawSilence(error) {
  const since = format.ago((Date.now() - answeredAt) / 1000);
  document.body.className = "silent";
  document.title = "(!) Wakepost";
  render(
    byId("health"),
    banner("critical", error.message, h("span", `Last updated ${since}. Trying again.`)),
  );
}

function askForLogin(error) {
  async function submit({ name, password }) {
    await api.logIn(name, password);
    refresh();
  }
  document.body.className = "locked";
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
  const element = h("section.card.login", h("h1", "Log in"), h("p.faint", error.message), fields);
  show({ element, isLogin: true });
  name.focus();
}

async function logOut() {
  await api.logOut();
  refresh();
}

addEventListener("hashchange", async () => {
  if (view) view.lasts = false;
  await refresh();
  scrollTo(0, 0);
  if (!view?.isLogin) byId("view").focus({ preventScroll: true });
});
addEventListener("keydown", (event) => {
  const search = document.querySelector("input[type=search]");
  if (event.key !== "/" || !search || event.target.matches("input, textarea, select")) return;
  event.preventDefault();
  search.focus();
});
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
