// What has been typed and not sent. It outlasts leaving the page and a reload, in this tab, until its user signs out.

import { BASE } from "./api.js";
import { model } from "./model.js";

const PREFIX = `fumehood draft ${BASE} `;
const drafts = new Map();

class Draft {
  constructor(slot, initial, secret) {
    Object.assign(this, { slot, secret });
    this.clear(initial, sessionStorage.getItem(slot));
  }

  get changed() {
    return JSON.stringify(this.value) !== this.initial;
  }

  clear(initial, stored) {
    if (initial) this.initial = JSON.stringify(initial);
    this.value = JSON.parse(stored ?? this.initial);
    if (!stored) sessionStorage.removeItem(this.slot);
  }

  store() {
    sessionStorage.removeItem(this.slot);
    try {
      if (this.changed && !this.secret) sessionStorage.setItem(this.slot, JSON.stringify(this.value));
    } catch {
      // The storage is full. Leaving the page has been warned of.
    }
  }
}

// A `secret` one is kept only in memory.
export function draft(name, initial, { secret = false } = {}) {
  const slot = PREFIX + JSON.stringify([name, model.me?.tenant, model.me?.user]);
  if (!drafts.get(slot)?.changed) {
    drafts.get(slot)?.clear();
    drafts.set(slot, new Draft(slot, initial, secret));
  }
  return drafts.get(slot);
}

// All of them, or those whose names begin so.
export function eraseDrafts(start = "") {
  for (const slot of [...drafts.keys(), ...Object.keys(sessionStorage)].filter((each) => each.startsWith(`${PREFIX}["${start}`))) {
    drafts.delete(slot);
    sessionStorage.removeItem(slot);
  }
}

const storeAll = () => drafts.forEach((each) => each.store());

// A page cannot tell a reload from the closing of its tab, which ends the storage too.
addEventListener("beforeunload", (event) => {
  storeAll();
  const isStored = Object.keys(sessionStorage).some((slot) => slot.startsWith(PREFIX));
  if (model.me && (isStored || [...drafts.values()].some((each) => each.changed))) event.preventDefault();
});
addEventListener("pagehide", storeAll);
document.addEventListener("visibilitychange", storeAll);
