// Signs in, and shows the page that the address's fragment names.

import { call, key } from "./api.js";
import { action, field, fill, h, notify } from "./dom.js";
import { harnessPage, harnessesPage } from "./harnesses.js";
import { homePage } from "./home.js";
import { sessionPage } from "./session.js";

const ROUTES = [
  [/^#\/sessions\/([\w-]+)$/, sessionPage],
  [/^#\/harnesses\/([\w-]+)$/, harnessPage],
  [/^#\/harnesses$/, harnessesPage],
  [/^/, homePage],
];
const main = document.querySelector("main");
const nav = document.querySelector("nav");
let visit = new AbortController();

async function route() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  const [pattern, page] = key.get() ? ROUTES.find(([each]) => each.test(location.hash)) : [/^/, signInPage];
  main.inert = true;
  const { title, content, wide } = await page(signal, pattern.exec(location.hash)[1]).catch(problemPage);
  if (signal.aborted) return;
  document.title = `${title} · Fumehood`;
  nav.hidden = !key.get();
  const current = location.hash.startsWith("#/harnesses") ? "#/harnesses" : "#/";
  for (const link of nav.querySelectorAll("a")) link.ariaCurrent = link.hash === current ? "page" : null;
  Object.assign(fill(main, content), { className: wide ? "wide" : "", inert: false });
  scrollTo(0, 0);
  // On a phone, a focused field would cover the page with the keyboard.
  ((matchMedia("(hover: hover)").matches && main.querySelector("[autofocus]")) || main).focus({ preventScroll: true });
}

function problemPage(error) {
  return { title: "Not available", content: [h("h1", "Not available"), h("p.note.error", error.message)] };
}

async function signInPage() {
  const input = h("input", { type: "password", required: true, autofocus: true, autocomplete: "current-password" });
  const remember = h("input", { type: "checkbox" });
  const onsubmit = action(async () => {
    const typed = input.value.trim();
    if (!/^[!-~]+$/.test(typed)) throw new Error("That is not a key: keys have no spaces, and only ASCII characters.");
    await call("GET", "/v1/sessions?limit=1", { as: typed });
    key.set(typed, remember.checked);
    await route();
  });
  const hint = ["Printed at the server's first start. ", h("code", "fumehood keys create"), " makes another."];
  const content = h("form.panel.stack.sign-in", { onsubmit },
    h("h1", "Sign in"),
    field("API key", input, hint),
    h("label.check", remember, "Stay signed in on this device"),
    h("button.primary", "Sign in"),
  );
  return { title: "Sign in", content };
}

function signOut() {
  key.clear();
  route();
}

document.getElementById("sign-out").onclick = signOut;
addEventListener("keyrefused", () => (signOut(), notify("The API key is no longer valid.")));
addEventListener("hashchange", () => (notify(""), route()));
route();
