// A file's hunks, as rows for lines.js.

import { rowOf } from "./lines.js";

export function hunksOf(text) {
  const hunks = [];
  let old, now;
  for (const line of text.split("\n").slice(0, -1)) {
    const [sign, rows] = [line[0], hunks.at(-1)?.rows];
    if (sign === "@") {
      [old, now] = line.match(/[-+]\d+/g).map(Math.abs);
      hunks.push({ head: line, rows: [] });
    } else if (sign === "\\") {
      rows.at(-1).ending = `${rows.at(-1).ending ?? ""} (no line feed at the end)`;
    } else {
      rows.push({ ...rowOf(line.slice(1)), sign, old: sign === "+" ? null : old++, new: sign === "-" ? null : now++ });
    }
  }
  for (const { rows } of hunks) findEdits(rows);
  return hunks;
}

// Where some lines are replaced by as many, each pair is taken for one line that was edited.
function findEdits(rows) {
  for (const { 1: removed, 2: added, index } of rows.map((row) => row.sign).join("").matchAll(/(-+)(\+*)/g)) {
    if (removed.length !== added.length) continue;
    for (let at = index; at < index + removed.length; at++) markEdit(rows[at], rows[at + removed.length]);
  }
}

function markEdit(...pair) {
  if (pair.some((row) => row.text.length > 500)) return;
  const [a, b] = pair.map((row) => row.text.match(/[\p{L}\p{M}\p{N}_]+|./gsu) ?? []);
  const most = Math.min(a.length, b.length);
  let [first, last] = [0, 0];
  while (first < most && a[first] === b[first]) first++;
  while (first + last < most && a.at(-1 - last) === b.at(-1 - last)) last++;
  const [start, end] = [a.slice(0, first).join(""), a.slice(a.length - last).join("")];
  if ((start + end).trim()) for (const row of pair) row.edit = [start.length, row.text.length - end.length];
}
