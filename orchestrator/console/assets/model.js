// All that the page shows is drawn from this. `page` is what the present route made: its own state, and its view.

import { redraw } from "./view.js";

const NOTICE_MS = 5000;

export const model = {
  me: null,
  path: "/",
  query: new URLSearchParams(),
  page: null,
  loading: false,
  problem: null,
  notice: "",
};

export const may = (right) => model.me?.rights.includes(right) ?? false;

let noticeTimer;

export function notify(text) {
  model.notice = text;
  clearTimeout(noticeTimer);
  if (text) noticeTimer = setTimeout(notify, NOTICE_MS, "");
  redraw();
}

export function report(error) {
  if (error.name !== "AbortError") model.problem = error;
  redraw();
}

export function go(path) {
  location.hash = path;
}

export function hrefWith(changes) {
  const query = new URLSearchParams(Object.entries({ ...Object.fromEntries(model.query), ...changes }).filter(([, value]) => value));
  return `#${model.path}${query.size ? `?${query}` : ""}`;
}

export function setQuery(changes) {
  history.replaceState(history.state, "", hrefWith(changes));
  readAddress();
  model.page?.onquery?.();
  redraw();
}

export function address() {
  const [, path, query] = /^#?([^?]*)\??(.*)$/s.exec(location.hash);
  return { path: path || "/", query: new URLSearchParams(query) };
}

export const readAddress = () => Object.assign(model, address());
