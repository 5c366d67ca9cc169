// What a session's owner can do with it: rename, share and delete.

import { BASE, at, call, get } from "../api.js";
import { byId, listing, resource } from "../data.js";
import { confirmed, openDialog } from "../dialogs.js";
import { eraseDrafts } from "../drafts.js";
import { when } from "../format.js";
import { go, notify } from "../model.js";
import { action, bind, button, copyButton, field, loaded, moreButton, problemSlot, select } from "../ui.js";
import { focus, h } from "../view.js";

const ACCESS = [["read", "Can read"], ["continue", "Can continue"]];

export function ownerButtons(session) {
  // A button that waited for its dialog would look busy behind it.
  const opening = (dialog) => () => void dialog(session);
  return [button("Rename", opening(rename)), button("Share", opening(share)), button("Delete", () => remove(session), "danger")];
}

function rename(session) {
  const typed = { title: session.info.title };
  return openDialog("Rename the session", (close) => {
    const save = async () => {
      session.info = await call("POST", at`/v1/sessions/${session.id}`, { json: typed });
      close();
    };
    return h("form.stack", { onsubmit: action(save) },
      field("Title", h("input", { ...bind(typed, "title"), maxLength: 200, oncreate: (input) => input.select() }), "If it is empty, the first task is the title."),
      problemSlot(),
      h(".controls.end", button("Cancel", () => close()), h("button.primary", "Save")),
    );
  });
}

async function remove({ id }) {
  const text = "Its turns, its files and its link go for good. A running task is cancelled.";
  if (!(await confirmed({ title: "Delete this session?", text, verb: "Delete", danger: true }))) return;
  await call("DELETE", at`/v1/sessions/${id}`);
  eraseDrafts(`session/${id}`);
  go("/");
  notify("The session is deleted.");
}

function share({ id }) {
  const [link, colleagues] = [linkPart(id), colleaguesPart(id)];
  return openDialog("Share the session", () => [problemSlot(), link(), colleagues()]);
}

function linkPart(id) {
  const path = at`/v1/sessions/${id}/share`;
  const link = resource(() => get(path).catch((error) => (error.status === 404 ? { enabled: false } : Promise.reject(error))));
  const change = (method) => async () => {
    link.value = await call(method, path);
    focus("dialog .share-link :is(input, button)");
  };

  function view({ enabled, url, fumehood_needs_sign_in: needsSignIn, fumehood_expires_at: until }) {
    if (!enabled) return h(".controls", button("Create a link", change("POST")));
    const value = url.startsWith("/") ? BASE + url : url;
    return [
      h("input", { value, readOnly: true, "aria-label": "Share link", onfocus: ({ target }) => target.select() }),
      h("p.muted", needsSignIn ? "Anyone of this tenant who signs in" : "Anyone with the link", " can read it", until && [" until ", when(until)], "."),
      h(".controls", copyButton(value), button("Revoke", change("DELETE"), "small danger")),
    ];
  }

  return () => h("section.stack.share-link", h("h3", "By link"), h("p.muted", "A link shows every turn, later ones too, and the files that they made."), loaded(link, view));
}

function colleaguesPart(id) {
  const path = at`/v1/sessions/${id}/collaborators`;
  const list = listing((after) => get(path + at`?after=${after}`).then(byId));
  const typed = { user: "", access: "read" };

  async function change(method, user, json) {
    await call(method, path + at`/${user}`, { json });
    await list.reload();
    focus("dialog .colleagues input");
  }

  const add = () => change("PUT", typed.user.trim(), { access: typed.access }).then(() => (typed.user = ""));
  const row = ({ id: user, access }) => h("li", { key: user },
    h("span", user, " ", h("small", Object.fromEntries(ACCESS)[access])),
    button("Remove", () => change("DELETE", user), "small", { "aria-label": `Remove ${user}` }));
  return () => h("form.stack.colleagues", { onsubmit: action(add) },
    h("h3", "With a colleague"),
    loaded(list, (all) => all.length > 0 && [h("ul.rows", all.map(row)), moreButton(list)]),
    h(".toolbar",
      h("input", { ...bind(typed, "user"), required: true, pattern: ".*\\S.*", placeholder: "User", "aria-label": "User", autocomplete: "off" }),
      select(ACCESS, { ...bind(typed, "access"), "aria-label": "Access" }),
      h("button", "Add")),
    problemSlot(),
  );
}
