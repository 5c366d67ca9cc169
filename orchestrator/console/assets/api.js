// The public API, at whatever base path this file was served from.

import { h, plain } from "./dom.js";

export const BASE = new URL("..", import.meta.url).href.replace(/\/$/, "");
const SLOT = `fumehood key ${BASE}`;
const RETRY_MS = 1000;

export const key = {
  get: () => sessionStorage.getItem(SLOT) ?? localStorage.getItem(SLOT),
  set: (value, remember) => (remember ? localStorage : sessionStorage).setItem(SLOT, value),
  clear: () => [sessionStorage, localStorage].forEach((storage) => storage.removeItem(SLOT)),
};

// Who is signed in, as of the last page shown.
export const me = { rights: [] };
export const may = (right) => me.rights.includes(right);

// A tag for paths: each value stays one segment.
export const at = (parts, ...values) => String.raw({ raw: parts }, ...values.map(encodeURIComponent));

export async function send(method, path, { json, headers, as = key.get(), ...options } = {}) {
  headers = { ...(as && { authorization: `Bearer ${as}` }), ...(json && { "content-type": "application/json" }), ...headers };
  let reply;
  try {
    reply = await fetch(BASE + path, { method, headers, body: json && JSON.stringify(json), ...options });
  } catch (error) {
    throw error.name === "AbortError" ? error : new Error("The server cannot be reached.");
  }
  if (reply.ok) return reply;
  if (reply.status === 401 && as && as === key.get()) dispatchEvent(new Event("keyrefused"));
  const error = (await reply.json().catch(() => null))?.error;
  const id = reply.status >= 500 && reply.headers.get("x-request-id");
  const message = (error?.message ?? `The server answered ${reply.status}.`) + (id ? ` Request id: ${id}.` : "");
  throw Object.assign(new Error(message), { status: reply.status });
}

export const call = async (...request) => (await send(...request)).json();
export const get = (path) => call("GET", path);

// Yields a response's events to the last one, and picks a dropped stream up where it ended.
export async function* follow(id, signal, onconnection) {
  let last = -1;
  while (true) {
    try {
      const reply = await send("GET", at`/v1/responses/${id}?stream=true&starting_after=${last}`, { signal });
      onconnection(true);
      for await (const line of lines(reply.body)) {
        if (!line.startsWith("data:")) continue;
        const event = JSON.parse(line.slice(5));
        last = event.sequence_number;
        yield event;
        if (event.response && event.response.status !== "in_progress") return;
      }
    } catch (error) {
      if (signal.aborted || (error.status < 500 && error.status !== 429)) throw error;
    }
    onconnection(false);
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
}

async function* lines(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let partial = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const pieces = chunk.value.split("\n");
    pieces[0] = partial + pieces[0];
    partial = pieces.pop();
    yield* pieces;
  }
}

// A link cannot carry the key. The type is replaced, or a file opened from its blob would run as this origin.
export async function download(path, name) {
  const blob = await (await send("GET", path)).blob();
  const href = URL.createObjectURL(blob.slice(0, blob.size, "application/octet-stream"));
  h("a", { href, download: plain(name.split("/").pop()) }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
