// Amounts over time, as bars. The same figures are in a table, so the chart is one image to a screen reader.

import { h } from "../view.js";

const DAY_MS = 86_400_000;
const MOST_BARS = 100;

// `amounts` are [YYYY-MM-DD, number], in order. A range too long for a bar a day has one for each month or year.
export function barChart(measure, since, until, amounts, format) {
  const days = (Date.parse(until) - Date.parse(since)) / DAY_MS + 1;
  const [unit, length, step] = days <= MOST_BARS ? ["day", 10, 1] : days <= 30 * MOST_BARS ? ["month", 7, 28] : ["year", 4, 365];
  const sums = new Map();
  for (let day = 0; day < days + step - 1; day += step) {
    sums.set(new Date(Date.parse(since) + Math.min(day, days - 1) * DAY_MS).toISOString().slice(0, length), 0);
  }
  for (const [day, amount] of amounts) sums.set(day.slice(0, length), sums.get(day.slice(0, length)) + amount);
  const bars = [...sums];
  const [peak, most] = bars.reduce((best, each) => (each[1] > best[1] ? each : best));
  const top = roundedUp(most);
  const label = `${measure} by ${unit}. ` + (most ? `The most was ${format(most)}, for ${peak}.` : "There was none.");
  return h(".chart", { role: "img", "aria-label": label },
    h(".scale", (most ? [top, top / 2, 0] : ["", "", 0]).map((mark) => h("span", mark !== "" && format(mark)))),
    h(".bars", bars.map(([name, sum]) => h("div", { title: `${name}: ${format(sum)}` }, sum > 0 && h("div", { style: { height: `${(100 * sum) / top}%` } })))),
    h(".ends", h("span", since), until !== since && h("span", until)),
  );
}

function roundedUp(number) {
  const power = 10 ** Math.floor(Math.log10(number));
  return [1, 2, 4, 6, 8, 10].map((factor) => factor * power).find((each) => each >= number);
}
