// What model calls have cost: in all, over time, and by user, harness or model.

import { get, withQuery } from "../api.js";
import { listing, resource } from "../data.js";
import { cost, count, plain, plural, when } from "../format.js";
import { hrefWith, model } from "../model.js";
import { note, pageHead, panel, tabs } from "../ui.js";
import { h } from "../view.js";
import { barChart } from "./chart.js";
import { answered, asked, askedOf, filters, listed, rowsTable } from "./parts.js";

const GROUPS = {
  user: ["User", (row) => row.user ?? "No user"],
  harness: ["Harness", (row) => plain(row.harness_name ?? `Deleted (${row.harness?.slice(-6) ?? "unknown"})`)],
  model: ["Model", (row) => plain(row.model ?? "Unknown")],
  day: ["Day", (row) => row.day],
};
const counted = (row) => row.cost.usd ?? row.cost.counted_usd ?? 0;
const dollars = (usd) => cost({ usd });
const spent = (row) => (row.cost.usd !== null ? cost(row.cost) : counted(row) ? `at least ${dollars(counted(row))}` : "Unknown");
const FIGURES = [
  { label: "Cost", cell: spent },
  { label: "Calls", cell: (row) => count(row.calls) },
  { label: "Input tokens", cell: (row) => count(row.input_tokens) },
  { label: "Of those cached", cell: (row) => count(row.cache_read_tokens) },
  { label: "Output tokens", cell: (row) => count(row.output_tokens) },
].map((column) => ({ ...column, numeric: true }));

export async function usagePage({ signal }) {
  const isOwn = model.me.role === "member";
  const groups = Object.keys(GROUPS).slice(isOwn ? 1 : 0);
  const group = () => (groups.includes(asked("by")) ? asked("by") : groups[0]);
  const report = (query) => get(withQuery("/v1/usage", { ...askedOf("since", "until", "user", "harness", "model"), limit: 5000, ...query }), { signal });
  const daily = resource(() => report({ group_by: "day" }), { signal, live: true });
  const choices = resource(() => report({ group_by: "user,harness,model", user: "", harness: "", model: "" }), { signal });
  const rows = listing(load, { signal, live: true });
  const toolbar = filters(signal);

  async function load(cursor) {
    const by = group();
    const page = await report({ group_by: by, cursor });
    return [page.data.map((row) => ({ ...row, by })), page.next_cursor];
  }

  function filter(name) {
    const [label, nameOf] = GROUPS[name];
    const known = new Map(choices.value?.data.filter((row) => row[name]).map((row) => [row[name], nameOf(row)]));
    return groups.includes(name) && { name, label, choices: [["", "Any"], ...known] };
  }

  function breakdown(found) {
    const [{ by }] = found;
    const [label, cell] = GROUPS[by];
    const sorted = by === "day" ? found : found.toSorted((one, other) => counted(other) - counted(one));
    return rowsTable(`Usage by ${by}`, [{ label, cell }, ...FIGURES], sorted, (row) => row[by]);
  }

  const view = () => [
    pageHead("Usage", `${isOwn ? "Your own model calls" : "Model calls"} and their cost in US dollars, by days in UTC. With no dates, this month.`),
    toolbar("Filter the usage",
      { name: "since", label: "From", type: "date" },
      { name: "until", label: "To", type: "date" },
      ...["user", "harness", "model"].map(filter),
    ),
    answered(daily, overview),
    !daily.error && [
      tabs("Group by", groups.map((by) => ({ label: `By ${by}`, href: hrefWith({ by }), current: by === group() }))),
      listed(rows, ["No model calls in these days"], breakdown),
    ],
  ];
  await Promise.allSettled([daily.ready, rows.ready]);
  return { title: "Usage", view, onquery: () => (daily.reload(), choices.reload(), rows.restart()) };
}

function overview({ since, until, data, total, budgets }) {
  // With no prices, a chart of cost would be empty.
  const [measure, valueOf, format] = counted(total) || !total.calls ? ["Cost", counted, dollars] : ["Tokens", (row) => row.input_tokens + row.output_tokens, count];
  return [
    h("dl.totals", FIGURES.map(({ label, cell }) => h(".panel", h("dt", label), h("dd", cell(total))))),
    total.unpriced_calls > 0 && note("warning", `${plural(total.unpriced_calls, "call")} had no price, so the whole cost is unknown. The operator can set prices.`),
    panel(`${measure} over time`, barChart(measure, since, until, data.map((row) => [row.day, valueOf(row)]), format)),
    budgets.length > 0 && panel("Budgets", h("ul.budgets", budgets.map(budget))),
  ];
}

function budget({ limit, user, usd, left_usd, resets_at }) {
  const label = `${user ?? "Everyone"}, ${limit.endsWith("day") ? "today" : "this month"}`;
  return h("li",
    h("b", label),
    h("meter", { max: usd || 1, high: 0.8 * usd, optimum: 0, value: usd ? usd - left_usd : 1, "aria-label": label }),
    h("span.muted", `${dollars(left_usd)} of ${dollars(usd)} left until `, when(resets_at)),
  );
}
