// A shared session. It sends no key: the link is the only credential.

import { badge, fill, h, plain, size, when } from "./dom.js";
import { prose } from "./prose.js";
import { paged, toolCall, turnFrame } from "./transcript.js";

const main = document.querySelector("main");

function turnView({ user, tools, assistant, status }) {
  const items = h(".items", tools.map(toolCall), h(".message", prose(assistant)));
  return turnFrame(user, items, status !== "completed" && h("footer", h("p.facts", badge(status))));
}

function fileRow(file) {
  const href = `${location.pathname}/files/${encodeURIComponent(file.id)}/content`;
  return [h("a", { href }, plain(file.filename)), h("small", size(file.bytes))];
}

try {
  const reply = await fetch(location.pathname, { headers: { accept: "application/json" } });
  const { error, session, turns, files } = await reply.json();
  if (error) throw new Error(error.message);
  const title = plain(session.title) || "Untitled";
  document.title = `${title} · Fumehood`;
  fill(main,
    h("h1", title),
    h("p.facts", badge(session.status), when(session.created_at), h("span", "Written by an agent and its user, not by this site")),
    h(".transcript", turns.map(turnView)),
    files.length > 0 && h("section.panel", h("h2", "Files"), paged(files, fileRow)),
  );
} catch (error) {
  fill(main, h("h1", "Not available"), h("p.note.error", error.message));
}
