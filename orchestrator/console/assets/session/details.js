// What stands beside a transcript: the session's facts, its usage, and what the gateway let through or refused.

import { at, get } from "../api.js";
import { resource } from "../data.js";
import { cost, count, plain, when } from "../format.js";
import { may } from "../model.js";
import { badge, button, loaded } from "../ui.js";
import { h } from "../view.js";

const AT_FIRST = 12;

const part = (title, ...content) => h("section.part", { "aria-label": title }, h("h2", title), content);
const rows = (entries) => h("dl", entries.filter(Boolean).map(([name, value]) => [h("dt", name), h("dd", value)]));

export function details(session) {
  const { signal, info } = session;
  const harness = resource(() => get(at`/v1/harnesses/${info.harness_id}`, { signal }));
  const network = session.isOwn && networkPart(session);

  function about() {
    const { fumehood_user: owner, fumehood_repository: repository, branched_from: source } = session.info;
    const name = harness.value && h("a", { href: at`#/harnesses/${info.harness_id}` }, plain(harness.value.name));
    return part("About", rows([
      ["Harness", name ?? (harness.error?.status === 404 ? "Deleted" : "…")],
      owner && ["Owner", owner],
      ["Started", when(info.created_at)],
      repository && ["Repository", plain(repository.url ?? "Uploaded")],
      repository?.commit && ["Commit", h("code", plain([repository.ref, repository.commit.slice(0, 10)].filter(Boolean).join(" ")))],
      source && ["Branched from", h("a", { href: at`#/sessions/${source.session_id}` }, `Turn ${source.turn} of another session`)],
    ]));
  }

  return { view: () => [about(), usagePart(session.turns), network && network.view()], refresh: () => network && network.refresh() };
}

function usagePart(turns) {
  const spent = turns.map((turn) => turn.response).filter((response) => response.usage);
  const total = (name) => count(spent.reduce((sum, { usage }) => sum + (usage[name] ?? 0), 0));
  const costs = spent.map((response) => response.fumehood_cost ?? { usd: null });
  const usd = costs.some((each) => each.usd === null) ? null : costs.reduce((sum, each) => sum + each.usd, 0);
  return part("Usage", !spent.length ? h("p.muted", "None reported yet.") : rows([
    ["Input tokens", total("input_tokens")],
    ["of which cached", total("cache_read_tokens")],
    ["Output tokens", total("output_tokens")],
    ["Cost", usd === null ? "Unknown" : cost({ usd, estimated: costs.some((each) => each.estimated) })],
  ]));
}

// It reads only the audit entries that are new.
function networkPart({ id, signal }) {
  const decisions = new Map();
  let [after, shown, isStale] = [0, AT_FIRST, false];

  async function read() {
    for (let more = true; more; ) {
      isStale = false;
      const page = await get(at`/v1/sessions/${id}/audit?limit=1000&after=${after}`, { signal });
      for (const entry of page.data.filter((each) => each.number > after && each.kind === "egress")) {
        const name = [entry.allowed, entry.way, entry.target].join();
        decisions.set(name, { ...entry, times: (decisions.get(name)?.times ?? 0) + 1 });
      }
      after = Math.max(after, page.data.at(-1)?.number ?? 0);
      more = page.has_more || isStale;
    }
    return [...decisions.values()].sort((a, b) => a.allowed - b.allowed);
  }

  const all = resource(read);
  const row = ({ target, way, times, allowed }) =>
    h("li", h("span", plain(target), h("small", ` ${way}${times > 1 ? ` × ${times}` : ""}`)), badge(allowed ? "allowed" : "denied"));
  const list = (found) => found.length
    ? [h("ul.rows", found.slice(0, shown).map(row)), found.length > shown && button("Show more", () => (shown += 100), "link")]
    : h("p.muted", "No requests, other than to the model.");
  return {
    refresh: () => (all.loading ? (isStale = true) : all.reload()),
    view: () => part("Network", loaded(all, list), may("read_audit") && h("a", { href: at`#/audit?session=${id}` }, "The audit record")),
  };
}
