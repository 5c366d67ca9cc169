// What stands beside a transcript: files, usage, the gateway's decisions and the share link.

import { BASE, at, call, download, get } from "./api.js";
import { badge, button, count, fill, h, plain, size, when } from "./dom.js";
import { paged } from "./transcript.js";

const panel = (title, ...content) => h("section.panel", { "aria-label": title }, h("h2", title), content);
const nothing = (text) => h("p.muted", text);

export async function filesPanel(id) {
  const { files } = await get(at`/v1/sessions/${id}/files`);
  const save = (file) => download(at`/v1/containers/${file.container_id}/files/${file.id}/content`, file.filename);
  const row = (file) => [button(plain(file.filename), () => save(file), "link"), h("small", size(file.bytes))];
  const all = button("Download all", () => download(at`/v1/sessions/${id}/files/archive`, `${id}.zip`));
  return panel("Files", files.length ? [paged(files, row), all] : nothing("None yet."));
}

export function usagePanel(responses) {
  const known = responses.map((response) => response.usage).filter(Boolean);
  const row = (label, name) => {
    const total = known.reduce((sum, usage) => sum + (usage[name] ?? 0), 0);
    return h("li", h("span", label), h("span", count(total)));
  };
  const rows = [row("Input tokens", "input_tokens"), row("of which cached", "cache_read_tokens"), row("Output tokens", "output_tokens")];
  return panel("Usage", known.length ? h("ul.rows", rows) : nothing("None reported yet."));
}

// Returns a function that draws the panel, and reads only the audit entries that are new.
export function egressPanel(id) {
  const decisions = new Map();
  let after = 0;
  return async () => {
    for (let more = true; more; ) {
      const page = await get(at`/v1/sessions/${id}/audit?after=${after}`);
      for (const entry of page.data.filter((each) => each.number > after && each.kind === "egress")) {
        const name = [entry.allowed, entry.way, entry.target].join();
        decisions.set(name, { ...entry, times: (decisions.get(name)?.times ?? 0) + 1 });
      }
      after = Math.max(after, page.data.at(-1)?.number ?? 0);
      more = page.has_more;
    }
    const row = ({ target, way, times, allowed }) => [
      h("span", plain(target), h("small", ` ${way}${times > 1 ? ` × ${times}` : ""}`)),
      badge(allowed ? "allowed" : "denied"),
    ];
    const deniedFirst = [...decisions.values()].sort((a, b) => a.allowed - b.allowed);
    return panel("Egress", decisions.size ? paged(deniedFirst, row) : nothing("No requests, other than to the model."));
  };
}

export async function sharePanel(id) {
  const path = at`/v1/sessions/${id}/share`;
  const body = h(".stack");

  function draw(share) {
    if (!share?.enabled) return fill(body, button("Create a link", () => change("POST")));
    const value = share.url.startsWith("/") ? BASE + share.url : share.url;
    const link = h("input", { value, readOnly: true, "aria-label": "Share link", onfocus: () => link.select() });
    const who = share.fumehood_needs_sign_in ? "Anyone of this tenant who signs in" : "Anyone with the link";
    const until = share.fumehood_expires_at && [" until ", when(share.fumehood_expires_at)];
    return fill(body, link, h("p.muted", who, " can read it", until, "."), button("Revoke", () => change("DELETE")));
  }

  const change = async (method) => draw(await call(method, path)).firstChild.focus();
  draw(await get(path).catch((error) => (error.status === 404 ? null : Promise.reject(error))));
  return panel("Share", nothing("A link shows the transcript and the files."), body);
}
