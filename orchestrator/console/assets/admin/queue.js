// Tasks that wait for room.

import { at, call } from "../api.js";
import { ago, plain } from "../format.js";
import { pageHead } from "../ui.js";
import { afterAsking, link, listed, paged, rowButton, rowsTable } from "./parts.js";

const titleOf = (task) => plain(task.title) || "Untitled";

function cancelButton(task) {
  const cancel = () => call("POST", at`/v1/responses/${task.id}/cancel`);
  return rowButton("Cancel", titleOf(task), afterAsking("Cancel the task", "Cancel this task?", titleOf(task), cancel));
}

const COLUMNS = [
  { label: "Session", cell: (task) => link(at`/sessions/${task.session_id}`, titleOf(task)) },
  { label: "Sent by", cell: (task) => task.user ?? "No user" },
  { label: "Place", cell: (task) => task.position, numeric: true },
  { label: "Since", cell: (task) => ago(task.queued_at) },
  { cell: (task) => task.cancellable && cancelButton(task) },
];

export async function queuePage({ signal }) {
  const tasks = paged("/v1/queue", () => ({}), { signal });
  await tasks.ready;
  const view = () => [
    pageHead("Queue", "Tasks that wait for a sandbox. Users take turns, and a place is among the sender's own tasks."),
    listed(tasks, ["Nothing is waiting", "A task waits here while the server, or your team's share of it, is full."], (rows) =>
      rowsTable("Waiting tasks", COLUMNS, rows),
    ),
  ];
  return { title: "Queue", view };
}
