// Numbers, times and names as people read them.

import { h } from "./view.js";

// Making a format costs far more than using one.
const NUMBER = new Intl.NumberFormat();
const DOLLARS = new Intl.NumberFormat([], { style: "currency", currency: "USD" });
const CENTS = new Intl.NumberFormat([], { style: "currency", currency: "USD", minimumSignificantDigits: 2, maximumSignificantDigits: 2 });
const DATE = new Intl.DateTimeFormat([], { dateStyle: "medium", timeStyle: "short" });
const RELATIVE = new Intl.RelativeTimeFormat("en");

export const count = (number) => NUMBER.format(number);
export const plural = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;

// A small one is not rounded to nothing.
export function cost({ usd, estimated }) {
  if (usd === null) return "cost unknown";
  return (estimated ? "about " : "") + (usd > 0 && usd < 1 ? CENTS : DOLLARS).format(usd);
}

export function size(bytes) {
  const power = Math.min(3, Math.floor(Math.log10(bytes || 1) / 3));
  return `${count(Number((bytes / 1000 ** power).toFixed(1)))} ${["B", "kB", "MB", "GB"][power]}`;
}

export function duration(seconds) {
  if (seconds < 10) return `${count(Number(Math.max(0, seconds).toFixed(1)))} s`;
  const whole = Math.round(seconds);
  if (whole < 60) return `${whole} s`;
  if (whole < 3600) return `${Math.floor(whole / 60)} min ${whole % 60} s`;
  return `${Math.floor(whole / 3600)} h ${Math.floor((whole % 3600) / 60)} min`;
}

const time = (seconds, text) => h("time", { dateTime: new Date(seconds * 1000).toISOString(), title: text && DATE.format(seconds * 1000) }, text ?? DATE.format(seconds * 1000));

export const when = (seconds) => time(seconds);

export function ago(seconds) {
  const past = Date.now() / 1000 - seconds;
  const [unit, length] = [["day", 86400], ["hour", 3600], ["minute", 60]].find(([, each]) => Math.abs(past) >= each) ?? [];
  if (Math.abs(past) > 7 * 86400) return when(seconds);
  return time(seconds, unit ? RELATIVE.format(-Math.trunc(past / length), unit) : "just now");
}

// A name that reverses the text after it could show a program as a document.
export const plain = (name) => name.replace(/[\p{Cc}\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]/gu, "\ufffd");

// For text that someone has to judge: nothing in it is invisible, or reorders its neighbours.
export const visible = (text) => text.replace(/(?![\n\t])[\p{C}\p{Zl}\p{Zp}]/gu, (char) => `\\u{${char.codePointAt(0).toString(16)}}`);
