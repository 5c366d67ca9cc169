// A request that waits for a person's yes, or how that wait ended.

import { at, call } from "./api.js";
import { plain, visible, when } from "./format.js";
import { badge, bind, button, facts, problemSlot } from "./ui.js";
import { h } from "./view.js";

const KINDS = { tool: "Call a tool", command: "Run a command", mcp: "Call an MCP tool", push: "Push", write: "Write to an API", host: "Reach a host" };
const reasons = new Map();

export function approvalView(approval, mayDecide) {
  const { id, kind, target, preview, rule, other_person, expires_at, decision, decided_by, reason } = approval;
  return h("section.approval", { key: id, "aria-label": "Approval", class: decision ? "decided" : null, tabIndex: -1 },
    h(".spread", h("p", h("b", KINDS[kind] ?? "Approval"), " ", h("span.muted", plain(target ?? ""))), badge(decision ?? "needs approval")),
    preview && h("pre", visible(preview)),
    decision
      ? facts(decided_by && `By ${decided_by.user ?? decided_by.key}`, reason && plain(reason))
      : facts(rule && `Rule: ${plain(rule)}`, other_person && "Not for the task's sender to approve", expires_at && ["Expires ", when(expires_at)]),
    problemSlot(),
    !decision && mayDecide && controls(approval),
  );
}

function controls({ id, request_hash }) {
  if (!reasons.has(id)) reasons.set(id, { text: "" });
  const why = reasons.get(id);
  const decide = (decision) => async ({ currentTarget }) => {
    const section = currentTarget.closest("section");
    await call("POST", at`/v1/approvals/${id}/decision`, { json: { decision, request_hash, reason: why.text.trim() || undefined } });
    reasons.delete(id);
    section.focus({ preventScroll: true });
  };
  return h(".controls",
    h("input", { ...bind(why, "text"), placeholder: "Reason, for the agent", "aria-label": "Reason", maxLength: 2000 }),
    button("Deny", decide("deny")),
    button("Approve", decide("approve"), "primary"),
  );
}
