// Asking the kernel; requests.py is the other end.

class Kernel {
  constructor(model) {
    this.model = model;
    this.waiting = new Map();
    // Every view of a widget hears every reply, so each request has a ticket.
    this.hear = (reply, buffers) => {
      this.waiting.get(reply.ticket)?.({ ...reply, buffers });
      this.waiting.delete(reply.ticket);
    };
  }

  /** A promise of the reply. One that could not be done has a `refusal`. */
  ask(request) {
    const ticket = `${Math.random()}`;
    return new Promise((resolve) => {
      this.waiting.set(ticket, resolve);
      this.model.send({ ...request, ticket });
    });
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
