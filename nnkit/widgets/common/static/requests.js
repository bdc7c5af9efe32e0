// Asking the kernel; requests.py is the other end.

// A kernel that has not begun a request after this long is busy with something else.
const BUSY_AFTER_MS = 1500;

class Kernel {
  /** `onStatus` hears "ready", "busy" or, for good, "gone". */
  constructor(model, onStatus) {
    Object.assign(this, { model, onStatus, waiting: new Map(), isGone: false });
    // Every view of a widget hears every reply, so each request has a ticket.
    this.hear = (reply, buffers) => {
      const asked = this.waiting.get(reply.started ?? reply.ticket);
      if (!asked) return;
      if (reply.ticket) {
        this.waiting.delete(reply.ticket);
        asked.resolve({ ...reply, buffers });
      }
      this.watch(Boolean(reply.started));
    };
  }

  /** A promise of the reply. One that could not be done has a `refusal`. */
  ask(request) {
    const ticket = `${Math.random()}`;
    return new Promise((resolve) => {
      this.waiting.set(ticket, { resolve });
      if (this.isGone) return this.lose();
      if (this.waiting.size === 1) this.watch(false);
      try {
        this.model.send({ ...request, ticket, tell_start: true });
      } catch {
        this.lose(); // a host throws once it has closed the channel
      }
    });
  }

  watch(isAtWork) {
    clearTimeout(this.timer);
    this.onStatus("ready");
    if (!isAtWork && this.waiting.size)
      this.timer = setTimeout(() => this.onStatus("busy"), BUSY_AFTER_MS);
  }

  lose() {
    clearTimeout(this.timer);
    this.isGone = true;
    const refusal = "the kernel has restarted or stopped, so run this cell again";
    for (const { resolve } of this.waiting.values()) resolve({ refusal });
    this.waiting.clear();
    this.onStatus("gone");
  }

  /** A function that asks one request at a time and skips all but the newest of those that pile
   * up meanwhile, so that dragging a slider queues no work. Only its reply reaches `onReply`. */
  newestOnly(onReply) {
    let next = null;
    let isAsking = false;
    return async (request) => {
      next = request;
      if (isAsking) return;
      isAsking = true;
      let reply;
      while (next) {
        const asked = next;
        next = null;
        reply = await this.ask(asked);
      }
      isAsking = false;
      onReply(reply);
    };
  }
}
