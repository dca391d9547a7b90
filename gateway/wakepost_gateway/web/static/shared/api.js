// The client of the gateway's JSON API (docs/api.md).

const TOKEN_KEY = "wakepost-token";
const TIMEOUT_MS = 30_000;

/** A failed request. `status` is the HTTP status, or 0 if the gateway did not answer. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

export const get = (path, query) => requestJson("GET", path, query);
export const post = (path, body = {}) => requestJson("POST", path, {}, JSON.stringify(body));
export const remove = (path, query) => requestJson("DELETE", path, query);

export async function logIn(name, password) {
  localStorage.setItem(TOKEN_KEY, (await post("login", { name, password })).token);
}

export async function logOut() {
  await post("logout");
  localStorage.removeItem(TOKEN_KEY);
}

/** Yields each line of a stream, parsed, until the gateway ends it or the signal aborts. */
export async function* streamLines(path, query, signal) {
  const response = await send("GET", path, query, undefined, signal);
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let partialLine = "";
  for (let chunk = await reader.read(); !chunk.done; chunk = await reader.read()) {
    const lines = (partialLine + chunk.value).split("\n");
    partialLine = lines.pop();
    for (const line of lines) yield JSON.parse(line);
  }
}

/** Returns a function that calls `load` and passes the result to `draw`. Responses that arrive out of order are skipped. */
export function refresher(load, draw) {
  let lastRequested = 0;
  let lastDrawn = 0;
  return async () => {
    const number = ++lastRequested;
    const data = await load();
    if (number < lastDrawn) return;
    lastDrawn = number;
    draw(data);
  };
}

export function queryString(query) {
  return new URLSearchParams(Object.entries(query).filter(([, value]) => value != null)).toString();
}

async function requestJson(method, path, query, body) {
  return (await send(method, path, query, body, AbortSignal.timeout(TIMEOUT_MS))).json();
}

async function send(method, path, query = {}, body, signal) {
  const headers = { "Content-Type": "application/json" };
  if (localStorage.getItem(TOKEN_KEY)) headers.Authorization = `Bearer ${localStorage.getItem(TOKEN_KEY)}`;
  const response = await fetch(`api/${path}?${queryString(query)}`, { method, headers, body, signal }).catch(
    () => {
      throw new ApiError(0, "The gateway does not answer.");
    },
  );
  if (response.ok) return response;
  const answer = await response.json().catch(() => ({ error: `The gateway answered ${response.status}.` }));
  throw new ApiError(response.status, answer.error);
}
