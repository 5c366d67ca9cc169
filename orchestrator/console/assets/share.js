// A shared session. The link is the only credential, unless its tenant asks for a sign-in too.

import { BASE, at, download, key, send } from "./api.js";
import { badge, button, fill, h, plain, size, when } from "./dom.js";
import { prose } from "./prose.js";
import { paged, steerView, toolCall, turnFrame } from "./transcript.js";

const main = document.querySelector("main");
const id = location.pathname.split("/").pop();
const path = at`/v1/shares/${id}`;
let needsKey = false;

function turnView({ user, fumehood_steers = [], tools, assistant, status }) {
  const steers = fumehood_steers.map((text) => steerView(text));
  const items = h(".items", steers, tools.map(toolCall), h(".message", prose(assistant)));
  return turnFrame(user, items, status !== "completed" && h("footer", h("p.facts", badge(status))));
}

function fileRow(file) {
  const [content, name] = [path + at`/files/${file.id}/content`, plain(file.filename)];
  const link = needsKey ? button(name, () => download(content, file.filename), "link") : h("a", { href: BASE + content }, name);
  return [link, h("small", size(file.bytes))];
}

function read(as) {
  return send("GET", path, { as, headers: { accept: "application/json" } }).catch((error) => {
    if (error.status !== 401 || as || !key.get()) throw error;
    needsKey = true;
    return read(key.get());
  });
}

try {
  const { session, turns, files } = await (await read(null)).json();
  const title = plain(session.title) || "Untitled";
  document.title = `${title} · Fumehood`;
  fill(main,
    h("h1", title),
    h("p.facts", badge(session.status), when(session.created_at), h("span", "Written by an agent and its user, not by this site")),
    h(".transcript", turns.map(turnView)),
    files.length > 0 && h("section.panel", h("h2", "Files"), paged(files, fileRow)),
  );
} catch (error) {
  const signIn = h("a.button.primary", { href: BASE + at`/#/shares/${id}` }, "Sign in");
  if (error.status === 401) fill(main, h("h1", "This link is for its team"), h("p", "Sign in to open it."), h("p", signIn));
  else fill(main, h("h1", "Not available"), h("p.note.error", error.message));
}
