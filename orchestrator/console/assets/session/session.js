// One session's state. The server's transcript decides which turns there are, and a stream fills in the one that runs.

import { at, get, withQuery } from "../api.js";
import { resource } from "../data.js";
import { tellAll } from "../tabs.js";
import { redraw } from "../view.js";
import { follow } from "./stream.js";
import { Turn } from "./turn.js";

export class Session {
  info = null;
  turns = [];
  isConnected = true;
  onwork = () => {}; // Called when the workspace may have changed.
  #followed = new Map();
  #queue = Promise.resolve();

  constructor(id, signal) {
    Object.assign(this, { id, signal });
    // One read at a time, since each goes on from the one before.
    this.reading = resource(() => (this.#queue = this.#queue.catch(() => {}).then(() => this.#read())), { signal, live: true });
  }

  get last() {
    return this.turns.at(-1);
  }

  get running() {
    return this.last?.isRunning ? this.last : null;
  }

  get isGone() {
    return this.reading.error?.status === 404;
  }

  get mayContinue() {
    return this.info.fumehood_access !== "read" && !this.isGone;
  }

  get isOwn() {
    return this.info.fumehood_access === "own" && !this.isGone;
  }

  get state() {
    return this.running && !this.isConnected ? "reconnecting" : this.last?.state;
  }

  async #read() {
    const { id, signal } = this;
    const unsettled = this.turns.findIndex((turn) => !turn.isSettled);
    const after = (unsettled < 0 ? this.last : this.turns[unsettled - 1])?.id;
    const { running } = this;
    const [info, transcript, steers] = await Promise.all([
      get(at`/v1/sessions/${id}`, { signal }),
      get(withQuery(at`/v1/sessions/${id}/transcript`, { after }), { signal }),
      running && get(at`/v1/responses/${running.id}/steers`, { signal }).catch(() => null),
    ]);
    this.info = info;
    if (steers && running.isRunning) Object.assign(running, { steers: steers.data, version: running.version + 1 });
    this.#merge(transcript);
    return true;
  }

  #merge({ ids, turns }) {
    const known = new Map(this.turns.map((turn) => [turn.id, turn]));
    for (const record of turns) {
      if (known.has(record.id)) known.get(record.id).take(record);
      else known.set(record.id, new Turn(record));
    }
    const hasChanged = ids.length !== this.turns.length || turns.some((record) => known.get(record.id).isSettled);
    this.turns = ids.filter((id) => known.has(id)).map((id, index) => Object.assign(known.get(id), { number: index + 1 }));
    for (const [turn, following] of this.#followed) if (turn !== this.running) following.abort();
    if (this.running && !this.#followed.has(this.running)) this.#follow(this.running);
    if (hasChanged) this.onwork();
  }

  async #follow(turn) {
    const following = new AbortController();
    this.#followed.set(turn, following);
    const onevent = (event) => {
      if (!turn.isRunning) return;
      turn.apply(event);
      if (event.type === "response.output_item.done" && event.item.type === "function_call_output") this.onwork();
      if (!turn.isRunning || event.item?.type === "fumehood_approval_request") tellAll("changed");
      redraw();
    };
    const onconnection = (isConnected) => {
      this.isConnected = isConnected;
      redraw();
    };
    // If it is refused, the next read says why, or follows it anew. Each item then starts over when it is added.
    await follow(turn.id, { signal: AbortSignal.any([this.signal, following.signal]), onevent, onconnection }).catch(() => {});
    this.#followed.delete(turn);
    this.isConnected = true;
  }
}
