// The client of the gateway's JSON API (docs/reference/api.md).

const TOKEN_KEY = "wakepost-token";
const TIMEOUT_MS = 30_000;

/** A failed request. `status` is the HTTP status, or 0 if the gateway did not answer. */
export class ApiError extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

// For each change that has not been seen to succeed, its Idempotency-Key. Sending it again reuses the key.
const pendingKeys = new Map();

export const get = (path, query) => requestJson("GET", path, { query });
export const post = (path, body = {}) => change("POST", path, { body: JSON.stringify(body) });
export const remove = (path, query) => change("DELETE", path, { query });

/** Resolves to a `Blob`. It has no time limit, since a large export may take minutes. */
export async function getFile(path, query) {
  return (await send("GET", path, { query })).blob().catch(() => {
    throw new ApiError(0, "The download was cut short, so nothing was saved.");
  });
}

export async function logIn(name, password) {
  const { token } = await requestJson("POST", "login", { body: JSON.stringify({ name, password }) });
  localStorage.setItem(TOKEN_KEY, token);
}

/** Forgets the token at once, whether or not the gateway can be told to revoke it. */
export function logOut() {
  requestJson("POST", "logout").catch(() => {});
  localStorage.removeItem(TOKEN_KEY);
  pendingKeys.clear();
}

/** Yields each line of a stream, parsed, until the gateway ends it or the signal aborts. */
export async function* streamLines(path, query, signal) {
  const response = await send("GET", path, { query, signal });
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

/** Sends a request that must happen only once. If the gateway had already carried it out, the answer has `repeated`. */
async function change(method, path, options) {
  const request = JSON.stringify([method, path, options]);
  const key = pendingKeys.get(request) ?? crypto.getRandomValues(new Uint32Array(4)).join("-");
  pendingKeys.set(request, key);
  try {
    const answer = await requestJson(method, path, { ...options, headers: { "Idempotency-Key": key } });
    pendingKeys.delete(request);
    return answer;
  } catch (error) {
    if (error.status) throw error;
    throw new ApiError(0, "No answer came, so this may or may not have happened. It is safe to try again.");
  }
}

async function requestJson(method, path, options) {
  const response = await send(method, path, { ...options, signal: AbortSignal.timeout(TIMEOUT_MS) });
  return response.json().catch(noAnswer);
}

async function send(method, path, { query = {}, headers = {}, body, signal }) {
  headers["Content-Type"] = "application/json";
  if (localStorage.getItem(TOKEN_KEY)) headers.Authorization = `Bearer ${localStorage.getItem(TOKEN_KEY)}`;
  const url = `api/${path}?${queryString(query)}`;
  const response = await fetch(url, { method, headers, body, signal }).catch(noAnswer);
  if (response.ok) return response;
  const answer = await response.json().catch(() => ({ error: `The gateway answered ${response.status}.` }));
  throw new ApiError(response.status, answer.error);
}

function noAnswer() {
  throw new ApiError(0, "The gateway does not answer.");
}
