// One turn's state. An item that changes is replaced and never edited, so a view can tell by its identity.

const TEXT_OF = { "response.output_text.delta": "content", "response.reasoning_summary_text.delta": "summary" };

export class Turn {
  version = 0;
  items = [];
  steers = []; // Those that have been sent to it, while it runs.
  hasStarted = false;
  isSettled = false; // The server's last word on it has been read.

  constructor(record) {
    this.take(record);
  }

  get status() {
    return this.response.status;
  }

  get isRunning() {
    return this.status === "in_progress";
  }

  get question() {
    return this.items.findLast((item) => item.type === "input_request");
  }

  get place() {
    return (this.isRunning && !this.hasStarted && this.response.metadata?.fumehood_queue_position) || 0;
  }

  get state() {
    if (this.place) return "queued";
    if (!this.isRunning) return this.question ? "input_required" : this.status;
    const isHeld = this.items.some((item) => item.type === "fumehood_approval_request" && !item.decision);
    return isHeld ? "needs approval" : this.status;
  }

  // A record from the transcript. It may be older than what the stream has told.
  take(record) {
    if (record.response.status === "in_progress" && this.response && !this.isRunning) return;
    Object.assign(this, record);
    this.isSettled = !this.isRunning;
    if (this.isSettled) this.end(record.response);
    this.version++;
  }

  apply(event) {
    const { type, output_index: index } = event;
    if (type === "response.in_progress") this.hasStarted = true;
    else if (event.item) this.items[index] = event.item;
    else if (type in TEXT_OF) this.grow(index, TEXT_OF[type], event.delta);
    else if (event.response && event.response.status !== "in_progress") this.end(event.response);
    this.version++;
  }

  grow(index, field, delta) {
    const item = this.items[index];
    this.items[index] = { ...item, [field]: [{ text: (item[field][0]?.text ?? "") + delta }] };
  }

  end({ output, ...response }) {
    Object.assign(this, { response, items: output, steers: [] });
  }
}
