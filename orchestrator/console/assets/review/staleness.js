// Whether a tab has to read the workspace again. It asks when it is drawn, so a hidden one reads nothing.

import { redraw } from "../view.js";

// A tool's result is told before the checkpoint that holds its work is stored.
const AGAIN_MS = [1500, 6000, 20_000];

export function staleness(session, selector) {
  let isStale = false;
  let timers = [];

  function expire() {
    isStale = true;
    redraw();
  }

  return {
    expire,
    take() {
      const was = isStale;
      isStale = false;
      return was;
    },
    refresh() {
      timers.forEach(clearTimeout);
      timers = session.running ? AGAIN_MS.map((ms) => setTimeout(expire, ms)) : [];
      expire();
    },
    // A person in the sandbox can change files between turns.
    onquery: () => document.querySelector(selector)?.closest("[hidden]") && expire(),
  };
}
