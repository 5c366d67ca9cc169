// Shows the page that the address's fragment names, once someone is signed in.

import { BASE, at, get, key, may, me } from "./api.js";
import { fill, h, notify, report } from "./dom.js";
import { harnessPage, harnessesPage } from "./harnesses.js";
import { homePage } from "./home.js";
import { sessionPage } from "./session.js";
import { finishSignIn, signInPage, signOut } from "./sign-in.js";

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
  main.inert = true;
  const { title, content, wide } = await wantedPage(signal).catch(problemPage);
  if (signal.aborted) return;
  document.title = `${title} · Fumehood`;
  drawNav();
  Object.assign(fill(main, content), { className: wide ? "wide" : "", inert: false });
  scrollTo(0, 0);
  // On a phone, a focused field would cover the page with the keyboard.
  ((matchMedia("(hover: hover)").matches && main.querySelector("[autofocus]")) || main).focus({ preventScroll: true });
}

async function wantedPage(signal) {
  if (!key.get()) return signInPage(route);
  Object.assign(me, await get("/v1/me"));
  const link = /^#\/shares\/([\w-]+)$/.exec(location.hash);
  if (link) {
    location.replace(BASE + at`/v1/shares/${link[1]}`);
    return { title: "Shared session" };
  }
  if (!may("work")) return auditorPage();
  const [pattern, page] = ROUTES.find(([each]) => each.test(location.hash));
  return page(signal, pattern.exec(location.hash)[1]);
}

function drawNav() {
  nav.hidden = !key.get();
  const current = location.hash.startsWith("#/harnesses") ? "#/harnesses" : "#/";
  for (const link of nav.querySelectorAll("a")) {
    Object.assign(link, { ariaCurrent: link.hash === current ? "page" : null, hidden: !may("work") });
  }
  fill(document.getElementById("who"), me.tenant && [h("b", me.user ?? "API key"), h("small", `${me.role} · ${me.tenant}`)]);
}

function problemPage(error) {
  return { title: "Not available", content: [h("h1", "Not available"), h("p.note.error", error.message)] };
}

function auditorPage() {
  const advice = ["An auditor runs nothing. Use ", h("code", "fumehood audit query"), " and ", h("code", "fumehood usage"), "."];
  return { title: "Auditor", content: [h("h1", "Signed in as an auditor"), h("p", advice)] };
}

document.getElementById("sign-out").onclick = () => signOut().catch(report).then(route);
addEventListener("keyrefused", () => {
  notify(key.get().startsWith("fhs_") ? "Your sign-in has ended." : "The API key is no longer valid.");
  key.clear();
  route();
});
addEventListener("hashchange", () => (notify(""), route()));
await finishSignIn().catch(report);
route();
