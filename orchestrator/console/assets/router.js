// Makes the page that the address's fragment names, for whoever is signed in.

import { PAGES } from "./admin/pages.js";
import { BASE, at, get, key } from "./api.js";
import { closeDialogs } from "./dialogs.js";
import { notLoaded } from "./errors.js";
import { address, may, model, readAddress } from "./model.js";
import { signInPage } from "./sign-in.js";
import { pageHead, problem } from "./ui.js";
import { drawn, redraw } from "./view.js";

const ROUTES = [
  { path: "/sessions/:id", right: "work", under: "/", load: () => import("./session/page.js").then((module) => module.sessionPage) },
  { path: "/shares/:id", load: () => sharePage },
  ...PAGES,
];
let visit = new AbortController();
let signedIn = new AbortController();
let counts = new Map();

export function navigation() {
  const { under, path } = match(model.path)?.route ?? {};
  return ROUTES.filter((each) => each.nav && may(each.right)).map((each) => ({
    label: each.nav,
    href: `#${each.path}`,
    current: each.path === (under ?? path),
    count: counts.get(each)?.value,
  }));
}

function match(path) {
  for (const route of ROUTES) {
    const found = new RegExp(`^${route.path.replace(/:(\w+)/g, "(?<$1>[\\w-]+)")}/?$`).exec(path);
    if (found) return { route, params: found.groups };
  }
  return null;
}

export function followAddress() {
  model.problem = null;
  if (model.loading || address().path !== model.path) return show();
  readAddress();
  model.page.onquery?.();
  redraw();
}

// Nothing of the last user's stays in view while the next page loads.
export function startOver() {
  signedIn.abort();
  Object.assign(model, { me: null, page: null });
  counts = new Map();
  return show();
}

async function show() {
  visit.abort();
  const { signal } = (visit = new AbortController());
  closeDialogs();
  model.loading = true;
  redraw();
  const page = await wantedPage(signal).catch((error) => ({ title: "Not available", view: () => [pageHead("Not available"), problem(error, show)] }));
  if (signal.aborted) return;
  Object.assign(model, { page, loading: false });
  await drawn();
  if (signal.aborted) return;
  document.querySelector(".bar [aria-current]")?.scrollIntoView({ inline: "center" });
  scrollTo(0, 0);
  const main = document.querySelector("main");
  // On a phone, a focused field would cover the page with the keyboard.
  ((matchMedia("(hover: hover)").matches && main.querySelector("[autofocus]")) || main).focus({ preventScroll: true });
  page.onshown?.();
}

async function wantedPage(signal) {
  readAddress();
  if (!key.get()) return signInPage();
  if (!model.me) await identify(signal);
  if (model.path === "/" && !may("work")) {
    history.replaceState(null, "", navigation()[0]?.href ?? "#/");
    readAddress();
  }
  const { route, params } = match(model.path) ?? {};
  if (!route) return deadEnd("No such page", "Check the address, or choose a page above.");
  if (route.right && !may(route.right)) return deadEnd("Not for your role", `You are signed in as ${model.me.role === "member" ? "a" : "an"} ${model.me.role}. Choose a page above.`);
  const make = await Promise.resolve(route.load()).catch(notLoaded);
  signal.throwIfAborted();
  return make({ signal, ...params });
}

async function identify(signal) {
  const me = await get("/v1/me", { signal });
  signal.throwIfAborted();
  model.me = me;
  signedIn = new AbortController();
  counts = new Map(ROUTES.filter((each) => each.count && may(each.right)).map((each) => [each, each.count(signedIn.signal)]));
}

const deadEnd = (title, text) => ({ title, view: () => pageHead(title, text) });

// A link that needs a sign-in sends its reader here, to be sent back.
function sharePage({ id }) {
  location.replace(BASE + at`/v1/shares/${id}`);
  return { title: "Shared session", view: () => null };
}
