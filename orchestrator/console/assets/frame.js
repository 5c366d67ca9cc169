// What is around every page: the bar, the banner for errors, and passing notices.

import { BASE } from "./api.js";
import { model } from "./model.js";
import { button, problem } from "./ui.js";
import { h, mount } from "./view.js";

export const brand = () => [h("img", { src: `${BASE}/console/icon.svg`, alt: "", width: 24, height: 24 }), h("span", "Fumehood")];

const ids = new WeakMap();
let pagesMade = 0;

export function mountFrame(bar) {
  mount(document.getElementById("console"), () => {
    const { page, loading } = model;
    if (page && !ids.has(page)) ids.set(page, ++pagesMade);
    const title = page ? `${page.title} · Fumehood` : "Fumehood";
    if (document.title !== title) document.title = title;
    return [
      h("header.bar", { class: loading ? "busy" : null }, bar()),
      model.problem && h(".banner", problem(model.problem), button("Dismiss", () => {}, "small")),
      // The key keeps one page from inheriting the last one's elements. One that is being left is not drawn again.
      h("main", { key: ids.get(page), tabIndex: -1, inert: loading, class: page?.wide ? "wide" : null }, content(page, loading)),
      h(".notice", { "aria-live": "polite" }, model.notice && h("p", model.notice)),
    ];
  });
}

let shown = null;
const content = (page, loading) => (shown = page && (loading ? shown : page.view()));
