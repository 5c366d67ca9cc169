// What has been read from the server, and is read again when it may have changed.

import { hear } from "./tabs.js";
import { redraw } from "./view.js";

const POLL_MS = 5000;
const pagesOf = new WeakMap(); // By a listing's rows.

// `live` data is read again after any tab's write, and now and then for the sake of other clients.
export function resource(load, { signal, live = false } = {}) {
  let latest = 0;
  const self = { value: undefined, error: null, loading: false, reload };

  async function reload() {
    const mine = ++latest;
    self.loading = true;
    const outcome = await Promise.resolve().then(load).then((value) => ({ value, error: null }), (error) => ({ error }));
    if (mine !== latest) return outcome;
    Object.assign(self, outcome, { loading: false });
    redraw();
    return outcome;
  }

  self.ready = reload().then(({ value, error }) => {
    if (error) throw error;
    self.value ??= value; // If a later read has overtaken this one, and is still on its way.
    return value;
  });
  self.ready.catch(() => {}); // It is in `error` too, and nobody has to wait for it.
  if (live) keepFresh(reload, () => self.loading, signal);
  return self;
}

function keepFresh(reload, isBusy, signal) {
  if (signal?.aborted) return;
  const ifSeen = () => document.hidden || reload();
  const timer = setInterval(() => isBusy() || ifSeen(), POLL_MS);
  signal?.addEventListener("abort", () => clearInterval(timer));
  hear("changed", ifSeen, { signal });
  document.addEventListener("visibilitychange", ifSeen, { signal });
  addEventListener("online", ifSeen, { signal });
}

// `load(cursor)` gives a page's rows and the next cursor. Reading it again reads as many pages as are shown.
export function listing(load, options = {}) {
  let pages = [];
  let wanted = 1;
  let keep = 0;

  const self = resource(async () => {
    const read = pages.slice(0, keep);
    keep = 0;
    while (read.length < wanted && (!read.length || read.at(-1)[1])) read.push(await load(read.at(-1)?.[1] ?? ""));
    const rows = read.flatMap(([rows]) => rows);
    pagesOf.set(rows, read);
    return rows;
  }, options);

  return Object.defineProperties(self, {
    hasMore: { get: () => Boolean(pagesOf.get(self.value)?.at(-1)[1]) },
    more: {
      value() {
        pages = pagesOf.get(self.value) ?? [];
        [keep, wanted] = [pages.length, pages.length + 1];
        return self.reload();
      },
    },
    restart: {
      value() {
        [keep, wanted] = [0, 1];
        return self.reload();
      },
    },
  });
}

export const byId = (page) => [page.data, page.has_more && page.last_id];
