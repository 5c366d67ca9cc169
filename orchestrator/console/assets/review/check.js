// The result of a task's check, with its output.

import { badge } from "../ui.js";
import { h } from "../view.js";
import { markedCode } from "./marks.js";

const RESULTS = {
  passed: ["completed", "Check passed"],
  failed: ["failed", "Check failed"],
  stopped: ["incomplete", "Check stopped"],
  not_run: ["cancelled", "Check not run"],
};
const COLOURS = /\x1b\[[0-9;]*[mK]/g;

export function checkView({ command, status, exit_code: code, output, output_truncated: isCut }, remark) {
  const text = output.replace(COLOURS, "").replace(/\r\n?/g, "\n").trimEnd();
  return h("details.box.check-result",
    h("summary", badge(...RESULTS[status]), h("code", markedCode(command)), code > 0 && h("span.muted", `exit code ${code}`), remark),
    isCut && h("p.muted", "Only the end of its output was kept."),
    h("pre", { tabIndex: 0, role: "group", "aria-label": "The check's output" }, text ? markedCode(text) : "(no output)"),
  );
}
