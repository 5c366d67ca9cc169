// Signing in, with an API key or through an identity provider, and signing out.

import { BASE, call, get, key, send } from "./api.js";
import { tellAll, tellOthers } from "./tabs.js";
import { action, bind, button, check, field, note, problemSlot } from "./ui.js";
import { h } from "./view.js";

// In this tab alone, so that nobody else's link can finish a sign-in here.
const FLOW = `fumehood sign-in ${BASE}`;

export async function signInPage() {
  const { providers, console_url: home } = await get("/v1/sign-in", { as: null });
  const typed = { key: "", remember: false };

  async function enter() {
    const given = typed.key.trim();
    if (!/^[!-~]+$/.test(given)) throw new Error("That is not a key: keys have no spaces, and only ASCII characters.");
    await get("/v1/me", { as: given });
    key.set(given, typed.remember);
    tellAll("key-changed");
  }

  async function leave(provider) {
    const { url, flow } = await call("POST", "/v1/sign-in/browser", { json: { provider }, as: null });
    sessionStorage.setItem(FLOW, JSON.stringify({ flow, remember: typed.remember, hash: location.hash }));
    location.assign(url);
  }

  // A provider sends the browser back to the public URL, where this tab's storage would be missing.
  const offered = () => home && new URL(home).href !== `${BASE}/`
    ? note("info", "For single sign-on, open ", h("a", { href: home + location.hash }, home))
    : providers.map(({ name, label }, index) => button(`Sign in with ${label}`, () => leave(name), "primary", { autofocus: !index }));
  const input = { type: "password", required: true, autofocus: !providers.length, autocomplete: "current-password" };
  const view = () => h("form.panel.sign-in", { onsubmit: action(enter) },
    h("h1", "Sign in"),
    providers.length > 0 && [offered(), h("p.or", "or")],
    field("API key", h("input", { ...input, ...bind(typed, "key") }), ["Printed at the server's first start. ", h("code", "fumehood keys create"), " makes another."]),
    problemSlot(),
    h("button", { class: providers.length ? null : "primary" }, "Sign in"),
    check("Stay signed in on this device", bind(typed, "remember")),
  );
  return { title: "Sign in", view };
}

// If a provider has just sent the browser back. The address then names the page that was wanted at first.
export async function finishSignIn() {
  const [, provider, query] = /^#\/sign-in\/([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  if (provider === undefined) return;
  const begun = JSON.parse(sessionStorage.getItem(FLOW));
  sessionStorage.removeItem(FLOW);
  history.replaceState(null, "", begun?.hash || "#/");
  if (!begun && key.get()) return; // The back button leads here again.
  if (!begun) throw new Error("That sign-in was not started in this tab. Start again.");
  const json = { provider, flow: begun.flow, returned: Object.fromEntries(new URLSearchParams(query)) };
  key.set((await call("POST", "/v1/sign-in/finish", { json, as: null })).key, begun.remember);
  tellOthers("key-changed");
}

// Forgets the key at once, and then tells the server.
export async function signOut() {
  const was = key.get();
  key.clear();
  if (!was?.startsWith("fhs_")) return;
  await send("DELETE", "/v1/sign-in", { as: was }).catch((error) => {
    if (error.status !== 401) throw new Error(`This browser is signed out, but the server was not told. ${error.message}`);
  });
}
