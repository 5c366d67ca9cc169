// The pages other than a session's, in the order of their links. Each is fetched when it is first opened.

import { get } from "../api.js";
import { resource } from "../data.js";

const from = (file, name) => () => import(`./${file}.js`).then((module) => module[name]);

function pendingApprovals(signal) {
  return resource(async () => (await get("/v1/approvals?limit=100", { signal })).data.length, { signal, live: true });
}

export const PAGES = [
  { path: "/", right: "work", nav: "Sessions", load: from("home", "homePage") },
  { path: "/approvals", right: "decide", nav: "Approvals", count: pendingApprovals, load: from("inbox", "inboxPage") },
  { path: "/queue", right: "work", nav: "Queue", load: from("queue", "queuePage") },
  { path: "/harnesses", right: "work", nav: "Harnesses", load: from("harnesses", "harnessesPage") },
  { path: "/harnesses/:id", right: "work", under: "/harnesses", load: from("harness", "harnessPage") },
  { path: "/environments", right: "work", nav: "Environments", load: from("environments", "environmentsPage") },
  { path: "/environments/:id", right: "work", under: "/environments", load: from("environment", "environmentPage") },
  { path: "/memories", right: "work", nav: "Memories", load: from("memories", "memoriesPage") },
  { path: "/memories/:id", right: "work", under: "/memories", load: from("memories", "memoryPage") },
  { path: "/audit", right: "read_audit", nav: "Audit", load: from("audit", "auditPage") },
  { path: "/usage", right: "read_usage", nav: "Usage", load: from("usage", "usagePage") },
  { path: "/users", right: "manage", nav: "Users", load: from("people", "peoplePage") },
];
