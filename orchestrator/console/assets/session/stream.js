// A running task's events.
//
// A browser has six connections to a host, for all of its tabs, and a seventh request waits. So only the tab that was
// used last holds a stream open. The others in sight take what is new and hang up. A hidden one waits, since its
// timers may be a minute late.

import { at, pause, sendOnce } from "../api.js";
import { hear, tellOthers } from "../tabs.js";

const SILENCE_MS = 25_000; // The server says something every ten seconds.
const SIP_MS = 200;
const BETWEEN_SIPS_MS = 1500;
const RETRY_MS = [250, 1000, 2000, 4000];

let holds = false;

hear("streaming", () => (holds = false));

function claim() {
  if (document.hidden) return;
  holds = true;
  tellOthers("streaming");
}

// Calls `onevent` up to the last event, and picks a dropped stream up where it ended. Throws if it is refused for good.
export async function follow(id, { signal, onevent, onconnection }) {
  const done = new AbortController();
  const whileFollowing = { signal: AbortSignal.any([signal, done.signal]) };
  let [last, failures, hasEnded] = [-1, 0, false];

  function take(event) {
    last = event.sequence_number;
    hasEnded = Boolean(event.response) && event.response.status !== "in_progress";
    onevent(event);
  }

  claim();
  addEventListener("focus", claim, whileFollowing);
  document.addEventListener("visibilitychange", claim, whileFollowing);
  try {
    while (true) {
      while (document.hidden) await new Promise((resolve) => document.addEventListener("visibilitychange", resolve, { once: true }));
      const onopen = () => ((failures = 0), onconnection(true));
      const hasHungUp = await read(at`/v1/responses/${id}?stream=true&starting_after=${last}`, signal, onopen, take);
      if (hasEnded) return;
      if (!hasHungUp) onconnection(false);
      if (!document.hidden) await pause(hasHungUp ? BETWEEN_SIPS_MS : RETRY_MS[Math.min(failures++, RETRY_MS.length - 1)]);
    }
  } finally {
    done.abort();
  }
}

// One connection. Returns whether this tab ended it, to leave it to another.
async function read(path, signal, onopen, onevent) {
  const connection = new AbortController();
  let [heardAt, hasHungUp, isMidEvent, watch] = [0, false, false, null];
  const hangUp = () => ((hasHungUp = true), connection.abort());
  document.addEventListener("visibilitychange", hangUp, { signal: connection.signal });
  try {
    const reply = await sendOnce("GET", path, { signal: AbortSignal.any([signal, connection.signal]) });
    onopen();
    const openedAt = (heardAt = performance.now());
    watch = setInterval(() => {
      const now = performance.now();
      if (!holds && !isMidEvent && (now - heardAt > SIP_MS || now - openedAt > 5 * SIP_MS)) hangUp();
      else if (now - heardAt > SILENCE_MS) connection.abort();
    }, SIP_MS);
    for await (const [lines, partial] of batchesOf(reply.body)) {
      [heardAt, isMidEvent] = [performance.now(), partial !== ""];
      for (const line of lines) if (line.startsWith("data:")) onevent(JSON.parse(line.slice(5)));
    }
  } catch (error) {
    signal.throwIfAborted();
    if (error.status < 500 && ![408, 429].includes(error.status)) throw error;
  } finally {
    clearInterval(watch);
    connection.abort();
  }
  return hasHungUp;
}

async function* batchesOf(body) {
  const reader = body.pipeThrough(new TextDecoderStream()).getReader();
  let partial = "";
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const lines = chunk.value.split("\n");
    lines[0] = partial + lines[0];
    partial = lines.pop();
    yield [lines, partial];
  }
}
