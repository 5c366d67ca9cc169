// Users, keys and share links. Only the operator makes keys.

import { BASE, at, call, get, withQuery } from "../api.js";
import { byId, listing } from "../data.js";
import { plain, when } from "../format.js";
import { model } from "../model.js";
import { badge, copyButton, pageHead, tabs } from "../ui.js";
import { h } from "../view.js";
import { afterAsking, asked, filters, link, listed, rowButton, rowsTable } from "./parts.js";

const expiry = (seconds) => (seconds ? when(seconds) : "Never");
const state = (ended, open) => (ended ? badge("ended", ended) : badge("active", open));

const USERS = [
  { label: "User", cell: ({ id }) => h("b", id) },
  { label: "State", cell: (user) => state(user.disabled_at && "Disabled", "Active") },
  { label: "Since", cell: (user) => when(user.created_at) },
  { label: "See", cell: ({ id: user }) => h(".controls", link("/users", "Keys", { tab: "keys", user }), link("/", "Sessions", { user }), link("/usage", "Usage", { user, by: "model" }), link("/audit", "Audit", { user })) },
  { cell: userButton },
];

function userButton({ id, disabled_at }) {
  const set = (verb) => () => call("POST", at`/v1/users/${id}/${verb}`);
  const warning = "Their keys and sign-ins are refused, their running tasks end, and their links close for good.";
  if (disabled_at) return rowButton("Enable", id, set("enable"));
  return id !== model.me.user && rowButton("Disable", id, afterAsking("Disable", `Disable ${id}?`, warning, set("disable")));
}

const endOf = (key) => (key.revoked_at ? "Revoked" : key.expires_at && key.expires_at * 1000 <= Date.now() ? "Expired" : "");
const KEYS = [
  { label: "Key", cell: (key) => h(".title", h("b", plain(key.name) || "Unnamed"), h("small.mono", key.id)) },
  { label: "User", cell: (key) => key.user ?? "No user" },
  { label: "Role", cell: (key) => key.role },
  { label: "State", cell: (key) => state(endOf(key), "Active") },
  { label: "Expires", cell: (key) => expiry(key.expires_at) },
  { cell: (key) => !endOf(key) && revokeButton(key) },
];

function revokeButton({ id, name }) {
  const warning = `${id === model.me.key_id ? "You are signed in with it. " : ""}Its running tasks and its links end. This cannot be undone.`;
  return rowButton("Revoke", name || id, afterAsking("Revoke", `Revoke ${plain(name) || id}?`, warning, () => call("DELETE", at`/v1/keys/${id}`)));
}

const LINKS = [
  { label: "Session", cell: ({ id, title }) => link(at`/sessions/${id}`, plain(title) || "Untitled") },
  { label: "Made by", cell: (each) => each.user ?? "No user" },
  { label: "Opens for", cell: ({ share }) => state(!share.enabled && "Nobody", share.fumehood_needs_sign_in ? "The team" : "Anyone") },
  { label: "Expires", cell: ({ share }) => expiry(share.fumehood_expires_at) },
  { cell: linkButtons },
];

function linkButtons({ id, title, share }) {
  const end = afterAsking("End the link", "End this link?", "It will never open again. The session stays.", () => call("DELETE", at`/v1/sessions/${id}/share`));
  return h(".controls", copyButton(share.url.includes("://") ? share.url : BASE + share.url), rowButton("End", title || id, end));
}

const TABS = {
  users: { label: "Users", path: "/v1/users", columns: USERS, nothing: ["No users yet", "A user exists from their first key or sign-in."] },
  keys: { label: "Keys", path: "/v1/keys", columns: KEYS, nothing: ["No keys"] },
  links: { label: "Share links", path: "/v1/shares", columns: LINKS, nothing: ["No session has a link"] },
};

export async function peoplePage({ signal }) {
  const current = () => (Object.hasOwn(TABS, asked("tab")) ? asked("tab") : "users");
  const toolbar = filters(signal);
  const list = listing(load, { signal, live: true });

  // Rows name their tab, since the old ones are shown until the new ones have come.
  async function load(after) {
    const tab = current();
    const [rows, next] = byId(await get(withQuery(TABS[tab].path, { after, user: tab === "keys" ? asked("user").trim() : "" }), { signal }));
    return [rows.map((row) => ({ ...row, tab })), next];
  }

  const view = () => [
    pageHead("Users, keys and links", ["The operator makes keys, with ", h("code", "fumehood keys create"), "."]),
    tabs("Users, keys and links", Object.entries(TABS).map(([tab, { label }]) => ({ label, href: `#/users?tab=${tab}`, current: tab === current() }))),
    current() === "keys" && toolbar("Filter the keys", { name: "user", label: "Of user" }),
    listed(list, TABS[current()].nothing, (rows) => rowsTable(TABS[rows[0].tab].label, TABS[rows[0].tab].columns, rows)),
  ];
  await list.ready.catch(() => {});
  return { title: "Users, keys and links", view, onquery: list.restart };
}
