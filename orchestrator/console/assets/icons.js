// Line drawings on a grid of 16, in the colour of the text.

import { h } from "./view.js";

const RING = "M14 8A6 6 0 1 1 2 8a6 6 0 0 1 12 0";
const PATHS = {
  check: "m3 8.5 3.2 3.2L13 4.5",
  cross: "m4 4 8 8M12 4l-8 8",
  chevron: "m6 3.5 4.5 4.5L6 12.5",
  down: "M8 3v10M3.5 8.5 8 13l4.5-4.5",
  file: "M4 1.5h5l3.5 3.5v9.5H4zM9 1.5V5h3.5",
  folder: "M1.5 3.5H6L7.5 5h7v8h-13z",
  clip: "m13 7.5-5 5a3.2 3.2 0 0 1-4.5-4.5l5.3-5.3a2.1 2.1 0 0 1 3 3L6.5 11A1 1 0 0 1 5 9.5l4.5-4.5",
  link: "m6.5 9.5 3-3M7 4.5l1-1a3.2 3.2 0 0 1 4.5 4.5l-1 1M9 11.5l-1 1A3.2 3.2 0 0 1 3.5 8l1-1",
  search: "M11.5 7a4.5 4.5 0 1 1-9 0 4.5 4.5 0 0 1 9 0M10.3 10.3 14 14",
  copy: "M5.5 5.5H14V14H5.5zM2 10.5V2h8.5",
  warning: "M8 2 14.5 13.5h-13zM8 6.5v3M8 11.5v.1",
  info: `${RING}M8 7.5V11M8 5v.1`,
  clock: `${RING}M8 4.5V8l2.5 1.5`,
  stopped: `${RING}M3.8 3.8l8.4 8.4`,
  spinner: "M14 8a6 6 0 1 1-6-6",
  thought: "M2 3h12v8H7l-3 2.5V11H2z",
  branch: "M4.5 2v12M11.5 3v1.5c0 3.5-7 2-7 6",
};

export const icon = (name) => h("svg.icon", { class: `icon-${name}`, viewBox: "0 0 16 16", "aria-hidden": true }, h("path", { d: PATHS[name] }));
