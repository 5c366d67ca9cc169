// A request that waits for a person's yes, or how that wait ended.

import { at, call } from "./api.js";
import { badge, button, h, plain, when } from "./dom.js";

// What is approved must be what is read, so nothing in it may be invisible or reorder its neighbours.
const visible = (text) => text.replace(/(?![\n\t])[\p{C}\p{Zl}\p{Zp}]/gu, (char) => `\\u{${char.codePointAt(0).toString(16)}}`);

export function approvalView({ id, target, preview, rule, other_person, request_hash, expires_at, decision, decided_by, reason }, mayDecide) {
  const why = h("input", { placeholder: "Reason, for the agent", "aria-label": "Reason" });
  const decide = (decision) => () =>
    call("POST", at`/v1/approvals/${id}/decision`, { json: { decision, request_hash, reason: why.value.trim() || undefined } });
  const facts = decision
    ? [decided_by && h("span", `By ${decided_by.user ?? decided_by.key}`), reason && h("span", plain(reason))]
    : [h("span", `Rule: ${plain(rule)}`), other_person && h("span", "Not for the task's sender to approve"), h("span", "Expires ", when(expires_at))];
  return h("section.approval", { "aria-label": "Approval" },
    h(".head", h("b", plain(target)), badge(decision ?? "needs approval")),
    h("pre", visible(preview)),
    h("p.facts", facts),
    !decision && mayDecide && h(".controls", button("Approve", decide("approve"), "primary"), button("Deny", decide("deny")), why),
  );
}
