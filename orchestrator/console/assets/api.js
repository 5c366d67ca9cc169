// The public API, at whatever base path this file was served from.

import { isFinal, refusal, unreachable } from "./errors.js";
import { plain } from "./format.js";
import { tellAll } from "./tabs.js";

export const BASE = new URL("..", import.meta.url).href.replace(/\/$/, "");
const SLOT = `fumehood key ${BASE}`;
const RETRY_MS = [300, 1000];
const PATIENCE_MS = 60_000;
const SMALL_BODY = 100_000;

export const key = {
  get: () => sessionStorage.getItem(SLOT) ?? localStorage.getItem(SLOT),
  set: (value, remember) => (remember ? localStorage : sessionStorage).setItem(SLOT, value),
  clear: () => [sessionStorage, localStorage].forEach((storage) => storage.removeItem(SLOT)),
};

// A tag for paths: each value stays one segment.
export const at = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent));

export function withQuery(path, values) {
  const query = new URLSearchParams(Object.entries(values).filter(([, value]) => value || value === 0));
  return query.size ? `${path}?${query}` : path;
}

export const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

// `reads` marks a POST that changes nothing.
export async function send(method, path, { reads = method === "GET", ...options } = {}) {
  if (reads) return retried(() => sendOnce(method, path, options));
  const reply = await sendOnce(method, path, options);
  tellAll("changed");
  return reply;
}

export async function sendOnce(method, path, { json, headers, as = key.get(), signal, body }) {
  headers = { ...(as && { authorization: `Bearer ${as}` }), ...(json && { "content-type": "application/json" }), ...headers };
  if (json) body = JSON.stringify(json);
  // A connection can die without a word. What is safe to repeat is given up, unless it may take any time to send.
  const patience = new AbortController();
  const timer = (method === "GET" || (headers["idempotency-key"] && body.length < SMALL_BODY)) && setTimeout(() => patience.abort(), PATIENCE_MS);
  const either = signal ? AbortSignal.any([signal, patience.signal]) : patience.signal;
  const reply = await fetch(BASE + path, { method, headers, body, signal: either })
    .catch((error) => Promise.reject(signal?.aborted ? error : unreachable()))
    .finally(() => clearTimeout(timer));
  if (reply.ok) return reply;
  if (reply.status === 401 && as && as === key.get()) dispatchEvent(new Event("keyrefused"));
  throw refusal(reply, (await reply.json().catch(() => null))?.error);
}

// Only when Fumehood itself has not answered: its own refusals say whether to try again.
async function retried(attempt) {
  for (const ms of RETRY_MS) {
    try {
      return await attempt();
    } catch (error) {
      if (!error.unanswered) throw error;
    }
    await pause(ms);
  }
  return attempt();
}

const bodyOf = (reply) => reply.json().catch((error) => Promise.reject(error.name === "AbortError" ? error : unreachable()));
export const call = async (...request) => bodyOf(await send(...request));
export const get = (path, options = {}) => retried(async () => bodyOf(await sendOnce("GET", path, options)));

// An equal request keeps its Idempotency-Key until it is known what became of it, so sending it again makes no second.
// `sameAs` stands for the body where that holds a secret, of which not even a digest may be stored.
export async function create(path, json, { sameAs = json } = {}) {
  const slot = `fumehood attempt ${BASE}${path} ${digest(JSON.stringify(sameAs))}`;
  const headers = { "idempotency-key": sessionStorage.getItem(slot) ?? randomId() };
  sessionStorage.setItem(slot, headers["idempotency-key"]);
  const made = await retried(() => call("POST", path, { json, headers })).catch((error) => {
    if (isFinal(error)) sessionStorage.removeItem(slot);
    throw error;
  });
  sessionStorage.removeItem(slot);
  return made;
}

// Neither `crypto.randomUUID` nor `crypto.subtle` exists on a page that is served over plain HTTP.
const randomId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

function digest(text) {
  let [first, second] = [0x811c9dc5, text.length];
  for (let index = 0; index < text.length; index++) {
    first = Math.imul(first ^ text.charCodeAt(index), 0x01000193);
    second = (Math.imul(second, 65599) + text.charCodeAt(index)) | 0;
  }
  return `${first}.${second}`;
}

// A link cannot carry the key. The type is replaced, or a file opened from its blob would run as this origin.
export async function download(path, name, options) {
  const blob = await (await send("GET", path, options)).blob().catch(() => Promise.reject(unreachable()));
  const href = URL.createObjectURL(blob.slice(0, blob.size, "application/octet-stream"));
  Object.assign(document.createElement("a"), { href, download: plain(name.split("/").pop()) }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
