// The gateway's JSON API (docs/api.md).

const TOKEN = "wakepost-token";
const PATIENCE_MS = 30_000;

export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const get = (path, query) => call("GET", path, query);
export const post = (path, body = {}) => call("POST", path, {}, JSON.stringify(body));
export const remove = (path, query) => call("DELETE", path, query);

export async function logIn(name, password) {
  localStorage.setItem(TOKEN, (await post("login", { name, password })).token);
}

export async function logOut() {
  await post("logout");
  localStorage.removeItem(TOKEN);
}

/** Yields each line of a stream, parsed, until the gateway ends it or the signal aborts. */
export async function* lines(path, query, signal) {
  const response = await send("GET", path, query, undefined, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let rest = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const whole = (rest + chunk.value).split("\n");
    rest = whole.pop();
    for (const line of whole) yield JSON.parse(line);
  }
}

/** A function that loads and then draws, and never draws an older answer over a newer one. */
export function refresher(load, draw) {
  let asked = 0;
  let drawn = 0;
  return async () => {
    const turn = ++asked;
    const answer = await load();
    if (turn < drawn) return;
    drawn = turn;
    draw(answer);
  };
}

export function queryString(query) {
  return new URLSearchParams(Object.entries(query).filter(([, value]) => value != null)).toString();
}

async function call(method, path, query, body) {
  return (await send(method, path, query, body, AbortSignal.timeout(PATIENCE_MS))).json();
}

async function send(method, path, query = {}, body, signal) {
  const headers = { "Content-Type": "application/json" };
  if (localStorage.getItem(TOKEN)) headers.Authorization = `Bearer ${localStorage.getItem(TOKEN)}`;
  const response = await fetch(`api/${path}?${queryString(query)}`, { method, headers, body, signal }).catch(
    () => {
      throw new ApiError(0, "The gateway does not answer.");
    },
  );
  if (response.ok) return response;
  const answer = await response.json().catch(() => ({ error: `The gateway answered ${response.status}.` }));
  throw new ApiError(response.status, answer.error);
}
