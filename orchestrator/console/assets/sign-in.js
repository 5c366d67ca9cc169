// Signing in, with an API key or through an identity provider, and signing out.

import { BASE, call, key, send } from "./api.js";
import { action, button, field, h } from "./dom.js";

// In this tab alone, so that nobody else's link can finish a sign-in here.
const FLOW = `fumehood sign-in ${BASE}`;

export async function signInPage(onsignedin) {
  const { providers, console_url: home } = await call("GET", "/v1/sign-in", { as: null });
  const input = h("input", { type: "password", required: true, autofocus: !providers.length, autocomplete: "current-password" });
  const remember = h("input", { type: "checkbox" });
  const onsubmit = action(async () => {
    const typed = input.value.trim();
    if (!/^[!-~]+$/.test(typed)) throw new Error("That is not a key: keys have no spaces, and only ASCII characters.");
    await call("GET", "/v1/me", { as: typed });
    key.set(typed, remember.checked);
    await onsignedin();
  });

  async function leave(provider) {
    const { url, flow } = await call("POST", "/v1/sign-in/browser", { json: { provider }, as: null });
    sessionStorage.setItem(FLOW, JSON.stringify({ flow, remember: remember.checked, hash: location.hash }));
    location.assign(url);
  }

  // A provider sends the browser back to the public URL, where this tab's storage would be missing.
  const offered = home && new URL(home).href !== `${BASE}/`
    ? h("p.note", h("span", "For single sign-on, open ", h("a", { href: home + location.hash }, home)))
    : providers.map(({ name, label }, index) =>
        Object.assign(button(`Sign in with ${label}`, () => leave(name), "primary"), { autofocus: !index }));
  const hint = ["Printed at the server's first start. ", h("code", "fumehood keys create"), " makes another."];
  const content = h("form.panel.stack.sign-in", { onsubmit },
    h("h1", "Sign in"),
    providers.length > 0 && [offered, h("p.or", "or")],
    field("API key", input, hint),
    h(providers.length ? "button" : "button.primary", "Sign in"),
    h("label.check", remember, "Stay signed in on this device"),
  );
  return { title: "Sign in", content };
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
}

export async function signOut() {
  const was = key.get();
  key.clear();
  if (!was?.startsWith("fhs_")) return;
  await send("DELETE", "/v1/sign-in", { as: was }).catch((error) => {
    if (error.status !== 401) throw new Error(`This browser is signed out, but the server was not told. ${error.message}`);
  });
}
