// Asks the server for the trees of Markdown and code: many in one request, and first those that are in sight.

import { call } from "../api.js";

const MAX_TEXT = 150_000; // Any that long fits in the server's default limit, but for one of control characters.
const BATCH_TEXT = 24_000;
const BATCH_COUNT = 100;

let route = { path: "/v1/render" };
let waiting = [];
let isAsking = false;

// For a share link, whose reader may have no key.
export function renderThrough(path, as) {
  route = { path, as };
}

// Resolves with the nodes, or with null: `node` then keeps its plain text. With a filename, the text is code.
export function rendered(node, text, filename) {
  if (text.length > MAX_TEXT) return Promise.resolve(null);
  return new Promise((resolve) => {
    waiting.push({ node, resolve, asked: { text: text.toWellFormed(), filename } });
    if (!isAsking) setTimeout(askAll);
    isAsking = true;
  });
}

async function askAll() {
  while (waiting.length) {
    const batch = takeNearest();
    const options = { json: { texts: batch.map((job) => job.asked) }, as: route.as, reads: true };
    const answer = batch.length && (await call("POST", route.path, options).catch(() => null));
    batch.forEach((job, index) => job.resolve(answer?.data[index].nodes ?? null));
  }
  isAsking = false;
}

function distanceOf(node) {
  // To measure what the browser has skipped would make it lay that out.
  if (node.checkVisibility?.({ contentVisibilityAuto: true }) === false) return Number.MAX_VALUE;
  const { top, bottom } = node.getBoundingClientRect();
  return Math.max(0, top - innerHeight, -bottom);
}

function takeNearest() {
  for (const job of waiting) {
    job.distance = distanceOf(job.node);
    if (!job.node.isConnected) job.resolve(null);
  }
  waiting = waiting.filter((job) => job.node.isConnected).sort((a, b) => a.distance - b.distance);
  let length = 0;
  const end = waiting.findIndex((job, index) => (length += job.asked.text.length) > BATCH_TEXT && index > 0);
  return waiting.splice(0, Math.min(end < 0 ? Infinity : end, BATCH_COUNT));
}
