// UI components that several views use: icons, tags, cards, fields and pagers.

import { queryString } from "./api.js";
import { h } from "./dom.js";
import * as format from "./format.js";

const RING = "M8 2.5a5.5 5.5 0 1 0 0 11a5.5 5.5 0 1 0 0-11";
const ICONS = {
  awake: `${RING}M8 6.5a1.5 1.5 0 1 0 0 3a1.5 1.5 0 1 0 0-3`,
  asleep: "M13.2 9.6A5.5 5.5 0 1 1 6.4 2.8a4.9 4.9 0 0 0 6.8 6.8z",
  overdue: `${RING}M8 5v3.2l2 1.3`,
  offline: `${RING}M4.2 11.8l7.6-7.6`,
  new: `${RING}M8 5.8v4.4M5.8 8h4.4`,
  alarm: "M8 2.5l6 10.5H2zM8 6.7v2.6M8 11.2v.01",
  alarms: "M4 7a4 4 0 0 1 8 0v2.5l1.5 2h-11l1.5-2zM6.7 13.8h2.6",
  check: "M3 8.5l3.3 3.3L13 4.8",
  limited: `${RING}M8 7.5v3.2M8 5.3v.01`,
  chevron: "M6 3.5L10.5 8L6 12.5",
  fleet: "M2.5 2.5h4v4h-4zM9.5 2.5h4v4h-4zM2.5 9.5h4v4h-4zM9.5 9.5h4v4h-4z",
  updates: "M13.2 6.2A5.5 5.5 0 1 0 13.5 8.5M13.5 2.5v4h-4",
  uplink: "M8 11V2.5M4.5 6L8 2.5L11.5 6M2.5 13.5h11",
  topics: "M3 2.5v10h4M3 7.5h4M6 2.5h7M10 7.5h3M10 12.5h3",
  events: "M1.5 8h3l2-5l3 10l2-5h3",
};

export const icon = (name) =>
  h("svg.icon", { viewBox: "0 0 16 16", "aria-hidden": "true" }, h("path", { d: ICONS[name] }));
export const viewUrl = (view, query = {}) => `#/${view}?${queryString(query)}`.replace(/\?$/, "");
export const status = (name) => h("span.status", { class: name }, icon(name), format.capitalize(name));
export const tag = (tone, ...content) => h(`span.tag.${tone}`, ...content);
export const field = (label, ...controls) => h("label.field", h("span", label), ...controls);
export const emptyState = (title, ...advice) => h("div.empty", h("strong", title), h("p", ...advice));
export const figure = (label, value, note) =>
  h("div.figure", h("dt", label), h("dd", value, note && h("small", note)));

/** A topic or compact JSON that may wrap after each slash, comma or colon, rather than within a word. */
export const breakable = (text) => text.split(/(?<=[/,:])/).map((part) => [part, h("wbr")]);

/** Stands in for an empty list if the user's rights may be why it is empty. */
export const limitedState = (things) =>
  emptyState("Nothing to show", `Your login may not see all of this gateway's ${things}.`);

export function card(title, ...content) {
  return h("section.card", { "aria-label": title }, h("h2", title), ...content);
}

/** A definition list made from [label, value] pairs. Pairs with no value are left out. */
export function factList(pairs) {
  const present = pairs.filter(([, value]) => value != null && value !== "" && value !== false);
  return h(
    "dl.facts",
    present.map(([label, value]) => h("div", h("dt", label), h("dd", value))),
  );
}

/** A tag for each of a device's alarms and errors. */
export function troubleTags({ alarms, errors }) {
  return [
    Object.entries(alarms).map(([name, level]) => tag("critical", icon("alarm"), `${name} ${level}`)),
    Object.entries(errors).map(([name, text]) => tag("warning", { title: text }, `${name} error`)),
  ];
}

export function searchBox(label, value) {
  return h("input", { type: "search", placeholder: label, "aria-label": label, value });
}

export function select(name, choices, chosen) {
  return h(
    "select",
    { name },
    choices.map(([value, label]) => h("option", { value, selected: value === chosen }, label)),
  );
}

export function payload({ payload, encoding, size, truncated }) {
  const shown = encoding === "hex" ? payload.replace(/../g, "$& ") : payload;
  return [
    encoding === "hex" && tag("neutral", "hex"),
    size
      ? h("code.payload", shown, truncated && `… (${format.size(size)} in all)`)
      : h("span.faint", "empty"),
  ];
}

/** The contents of a `div.pager`. `goTo` gets the offset of another page, counted from `getOffset()` at the click. */
export function pageControls({ getOffset, pageSize, found, noun, goTo }) {
  if (found <= pageSize) return found > 0 && h("span", format.plural(found, noun));
  const offset = getOffset();
  const canMove = (by) => getOffset() + by >= 0 && getOffset() + by < found;
  const button = (label, by) =>
    h("button", { disabled: !canMove(by), onclick: () => void (canMove(by) && goTo(getOffset() + by)) }, label);
  const [first, last] = [offset + 1, Math.min(found, offset + pageSize)].map((each) => format.number(each));
  return [
    h("span", `${first}–${last} of ${format.number(found)}`),
    button("Previous", -pageSize),
    button("Next", pageSize),
  ];
}

/** The offset of the page that a URL's `page` names. The first page is 1. */
export const pageOffset = (page, pageSize) => pageSize * Math.max(0, (parseInt(page) || 1) - 1);

/** Puts a view's search, filter, order and page in the URL, so that they survive a reload and the Back button. */
export function saveInUrl(view, choices) {
  const nonEmpty = Object.entries(choices).filter(([, value]) => value);
  history.replaceState(history.state, "", viewUrl(view, Object.fromEntries(nonEmpty)));
  sessionStorage.setItem(`wakepost-${view}`, location.hash);
}

/** The URL of a view with the choices that it last saved. */
export const lastUrlOf = (view) => sessionStorage.getItem(`wakepost-${view}`) ?? viewUrl(view);
