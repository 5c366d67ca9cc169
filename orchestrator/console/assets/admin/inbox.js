// Requests that wait for a decision, and those that had one.

import { at, get } from "../api.js";
import { approvalView } from "../approval.js";
import { resource } from "../data.js";
import { ago, plain } from "../format.js";
import { empty, facts, loaded, note, pageHead, tabs } from "../ui.js";
import { h } from "../view.js";
import { asked, link, listed, paged } from "./parts.js";

const MOST = 100;

export async function inboxPage({ signal }) {
  const unlessGone = (path) => get(path, { signal }).catch((error) => (error.status === 404 ? null : Promise.reject(error)));
  const sessions = new Map();
  let shown = new Map();
  let hasMore = false;
  let history;
  const inbox = resource(load, { signal, live: true });

  // A request keeps its place once it is decided, and a new one comes last. Otherwise another's Approve could move
  // under the pointer between reading and pressing.
  async function load() {
    const { data, next_cursor } = await get(`/v1/approvals?limit=${MOST}`, { signal });
    const pending = new Map(data.reverse().map((each) => [each.id, each]));
    const latest = async ([id, old]) => [id, pending.get(id) ?? (old.state === "pending" ? await ended(old) : old)];
    const kept = await Promise.all([...shown].map(latest));
    hasMore = Boolean(next_cursor);
    return [...(shown = new Map([...kept, ...pending])).values()];
  }

  async function ended({ id, kind, user, session_id, created_at }) {
    const found = await unlessGone(at`/v1/approvals/${id}`);
    if (!found) sessions.delete(session_id);
    return found ?? { id, kind, user, session_id, created_at, state: "voided", isGone: true };
  }

  // Null for one that only its request may be seen of.
  function sessionOf({ session_id: id }) {
    if (!sessions.has(id)) sessions.set(id, resource(() => unlessGone(at`/v1/sessions/${id}`), { signal }));
    return sessions.get(id).value;
  }

  function entry(approval) {
    const { state, isGone, effect } = approval;
    const session = !isGone && sessionOf(approval);
    const title = session ? link(at`/sessions/${session.id}`, plain(session.title) || "Untitled") : session === null && "A colleague's session";
    const mayDecide = approval.other_person || session?.fumehood_access !== "read";
    return h("li", { key: approval.id },
      facts(title, `Sent by ${approval.user ?? "a key with no user"}`, ago(approval.created_at)),
      approvalView({ ...approval, decision: state === "pending" ? null : state }, mayDecide),
      effect === "unknown" && note("warning", "It was sent, but no whole answer came. Look at the other system to learn what happened."),
    );
  }

  const entries = (approvals) => h("ul.inbox", approvals.map(entry));

  function onquery() {
    if (asked("tab") === "all") history ??= paged("/v1/approvals", () => ({ state: "all" }), { signal });
  }

  function view() {
    const isHistory = asked("tab") === "all" && history;
    const waiting = (approvals) => [
      approvals.length ? entries(approvals) : h(".box", empty("Nothing waits for you", "A request appears here as soon as a rule holds it.")),
      hasMore && h("p.muted", `More than ${MOST} wait. Older ones follow as these are decided.`),
    ];
    return [
      pageHead("Approvals", "What agents may do only after a person's yes."),
      tabs("Approvals", [
        { label: "Waiting", href: "#/approvals", current: !isHistory },
        { label: "All", href: "#/approvals?tab=all", current: Boolean(isHistory) },
      ]),
      isHistory ? listed(history, ["No requests yet"], entries, "Show older requests") : loaded(inbox, waiting),
    ];
  }

  onquery();
  await inbox.ready;
  return { title: "Approvals", view, onquery };
}
