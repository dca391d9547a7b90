// Runs the user's actions, from buttons and forms: each happens once, and a note then says what came of it.
//
// An action is an async function. It returns its note, which it should build from the gateway's answer, or throws.

import { h, render } from "./dom.js";
import * as format from "./format.js";

const DOUBLE_CLICK_MS = 500;
const NOTE_MS = 10_000;
const MAX_ITEMS_LISTED = 8;

let refreshPage = async () => {};

/** Sets the function that redraws the page after each action. It must not throw. */
export function afterEachAction(refresh) {
  refreshPage = refresh;
}

/**
 * A group of actions that share one note, such as those of a list. Put `note` directly in the element that holds them.
 *
 * While one runs, and for the length of a double click, the whole group ignores the user. A list may have been redrawn
 * by then, and the second click would act on another row.
 */
export function actionGroup() {
  const note = h("p.outcome", { role: "status" });
  let [isRunning, noteTimer, pauseTimer] = [false, 0, 0];

  function show(content) {
    clearTimeout(noteTimer);
    render(note, content);
  }

  function resume() {
    clearTimeout(pauseTimer);
    note.classList.remove("busy");
  }

  async function run(action) {
    if (note.classList.contains("busy")) return;
    const pauseEndsAt = performance.now() + DOUBLE_CLICK_MS;
    note.classList.add("busy");
    isRunning = true;
    show("");
    try {
      show(await action());
      noteTimer = setTimeout(show, NOTE_MS, "");
      await refreshPage();
    } catch (error) {
      show(h("span.failure", error.message));
    }
    isRunning = false;
    pauseTimer = setTimeout(resume, pauseEndsAt - performance.now());
  }

  /** Call this when the user has changed what the action would do, since the note no longer applies. */
  function reset() {
    if (isRunning) return;
    resume();
    show("");
  }

  /** A button that runs `action`. `attributes` are as for `h`. */
  function button(label, action, attributes = {}) {
    const onclick = unlessRepeated(() => run(action));
    return h("button.action", { type: "button", ...attributes, onclick }, label);
  }

  return { note, run, reset, button };
}

/** A form whose action is `submit`, which gets the values by name. */
export function form(submit, ...content) {
  const { note, run, reset } = actionGroup();
  function onsubmit(event) {
    event.preventDefault();
    run(() => submit(Object.fromEntries(new FormData(event.target))));
  }
  function onclick(event) {
    if (event.detail > 1 && event.target.matches("button")) event.preventDefault();
  }
  return h("form", { onsubmit, onclick, oninput: reset }, ...content, note);
}

/**
 * Asks before a destructive action, and resolves to whether the user confirmed it. `items` names the first of the
 * `total` things affected. The request that follows must select exactly those, and not whatever matches by then.
 * `fields` are controls for anything more that the action needs.
 */
export function confirmDialog({ question, detail, verb, decline = "Cancel", items = [], total = items.length, fields }) {
  const answer = (value) => unlessRepeated(() => dialog.close(value));
  const listed = items.slice(0, MAX_ITEMS_LISTED).map((item) => h("li", item));
  const rest = total > listed.length && h("li.faint", `and ${format.number(total - listed.length)} more`);
  const dialog = h(
    "dialog",
    { "aria-label": question },
    h("h2", question),
    h("p", detail),
    listed.length > 0 && h("ul", listed, rest),
    fields,
    h(
      "div.row.end",
      h("button", { onclick: answer("") }, decline),
      h("button.danger", { onclick: answer("yes") }, verb),
    ),
  );
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

/** Ignores the second click of a double click, which lands on whatever the first one has put under the pointer. */
function unlessRepeated(handler) {
  return (event) => void (event.detail > 1 || handler());
}
