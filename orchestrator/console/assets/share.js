// A shared session. The link is the only credential, unless its tenant asks for a sign-in too.

import { BASE, at, download, get, key } from "./api.js";
import { resource } from "./data.js";
import { plain, plural, size, when } from "./format.js";
import { brand, mountFrame } from "./frame.js";
import { model, report } from "./model.js";
import { renderThrough } from "./review/rendering.js";
import { transcript } from "./session/transcript.js";
import { Turn } from "./session/turn.js";
import { signOut } from "./sign-in.js";
import { hear } from "./tabs.js";
import { badge, button, facts, loaded, pageHead, panel, problem } from "./ui.js";
import { h } from "./view.js";

const POLL_MS = 10_000;
const id = location.pathname.split("/").pop();
const path = at`/v1/shares/${id}`;
const known = new Map();
let as = null;
let filesShown = 100;

async function read() {
  const { session, turns, files } = await get(`${path}/transcript`, { as }).catch((error) => {
    if (error.status !== 401 || as || !key.get()) throw error;
    return get(`${path}/transcript`, { as: (as = key.get()) });
  });
  renderThrough(`${path}/render`, as);
  for (const record of turns) {
    const turn = known.get(record.id) ?? new Turn(record);
    if (!turn.isSettled) Object.assign(turn, { items: record.response.output }).take(record);
    known.set(record.id, turn);
  }
  return { session, files, turns: turns.map((record) => known.get(record.id)) };
}

function fileRow(file) {
  const [content, name] = [path + at`/files/${file.id}/content`, plain(file.filename)];
  return h("li", as ? button(name, () => download(content, file.filename), "link") : h("a", { href: BASE + content }, name), h("small", size(file.bytes)));
}

function sessionView({ session, turns, files }) {
  const status = h("span", { role: "status" }, turns.length > 0 && badge(turns.at(-1).state));
  return [
    pageHead(model.page.title, facts(status, plural(turns.length, "turn"), when(session.created_at), "Written by an agent and its user, not by this site")),
    transcript(turns),
    files.length > 0 && panel("Files", h("ul.rows", files.slice(0, filesShown).map(fileRow)), files.length > filesShown && button("Show more", () => (filesShown += 500), "quiet more")),
  ];
}

function view() {
  const status = shared.error?.status;
  if (status === 404) return [pageHead("Not available"), problem(shared.error)];
  if (status !== 401) return loaded(shared, sessionView);
  return [pageHead("This link is for its team", "Sign in to open it."), h("p", h("a.button.primary", { href: BASE + at`/#/shares/${id}` }, "Sign in"))];
}

const shared = resource(read);
model.page = {
  view,
  get title() {
    return shared.value && !shared.error ? plain(shared.value.session.title) || "Untitled" : "Shared session";
  },
};
mountFrame(() => [h("span.brand", brand()), h("span.muted", "Shared, read-only")]);
setInterval(() => shared.value?.turns.at(-1)?.isRunning && !document.hidden && !shared.loading && !(shared.error?.status < 429) && shared.reload(), POLL_MS);
hear("signed-out", () => {
  signOut().catch(report).then(() => as && location.reload());
});
