// Starts the console, and keeps this tab signed in or out with the others.

import { BASE, key } from "./api.js";
import { eraseDrafts } from "./drafts.js";
import { brand, mountFrame } from "./frame.js";
import { model, report } from "./model.js";
import { followAddress, navigation, startOver } from "./router.js";
import { finishSignIn, signOut } from "./sign-in.js";
import { hear, tellAll } from "./tabs.js";
import { button, tabs } from "./ui.js";
import { h } from "./view.js";

let inUse = key.get();

function bar() {
  const { me } = model;
  return [
    me && h("button.skip", { onclick: () => document.querySelector("main").focus() }, "Skip to the page"),
    h("a.brand", { href: "#/" }, brand()),
    me && [
      tabs("Main", navigation()),
      h("span", { id: "who" }, h("b", me.user ?? "API key"), h("small", `${me.role} · ${me.tenant}`)),
    ],
    key.get() && button("Sign out", () => tellAll("signed-out"), "quiet"),
  ];
}

function followKey() {
  if (key.get() === inUse) return;
  inUse = key.get();
  if (inUse) model.problem = null;
  startOver();
}

hear("signed-out", () => {
  signOut().catch(report);
  eraseDrafts();
  // Such as the last choice of harness, and the key of a request that was cut short.
  for (const slot of Object.keys(sessionStorage)) if (slot.startsWith("fumehood ") && slot.includes(` ${BASE}`)) sessionStorage.removeItem(slot);
  [inUse, model.problem] = [null, null];
  startOver();
});
// Drafts stay, for when the same user is back.
addEventListener("keyrefused", () => {
  report(new Error(key.get().startsWith("fhs_") ? "Your sign-in has ended." : "The API key is no longer valid."));
  key.clear();
  tellAll("key-changed");
});
hear("key-changed", followKey);
// A tab that was asleep has heard nothing.
document.addEventListener("visibilitychange", followKey);
addEventListener("hashchange", followAddress);

mountFrame(bar);
await finishSignIn().catch(report);
inUse = key.get();
startOver();
