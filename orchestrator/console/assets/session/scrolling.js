// Keeps the end of a growing page in view, until its reader scrolls away or starts to use what is on it.

import { redraw } from "../view.js";

const NEAR = 8;

export function endKeeper(signal, isShown) {
  let lastY = 0;
  const self = { follows: true, toEnd, watch };
  const root = document.documentElement;
  const isAtEnd = () => root.scrollHeight - root.clientHeight - scrollY < NEAR;

  function set(follows) {
    if (self.follows !== follows) redraw();
    self.follows = follows;
    // The browser's own anchoring would move the page up, which would pass for the reader's doing.
    root.style.overflowAnchor = follows ? "none" : "";
  }

  function toEnd() {
    set(true);
    if (isShown()) scrollTo(0, root.scrollHeight);
    lastY = scrollY;
  }

  function onscroll() {
    if (!isShown()) return;
    if (scrollY < lastY && !isAtEnd()) set(false);
    else if (scrollY > lastY && isAtEnd()) set(true);
    lastY = scrollY;
  }

  function watch(node) {
    const observer = new ResizeObserver(() => {
      onscroll(); // Its event may be yet to come.
      if (self.follows) toEnd();
    });
    observer.observe(node);
    signal.addEventListener("abort", () => observer.disconnect());
    for (const type of ["pointerdown", "keydown"]) node.addEventListener(type, ({ target }) => target.closest(".transcript") && set(false), { signal });
  }

  addEventListener("scroll", onscroll, { signal });
  addEventListener("wheel", ({ deltaY }) => deltaY < 0 && scrollY > 0 && isShown() && set(false), { signal, passive: true });
  signal.addEventListener("abort", () => set(false));
  return self;
}
