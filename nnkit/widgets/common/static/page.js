// On a page of its own, this stands in for the kernel. It follows the view's script.

function pageModel(state) {
  const events = new EventTarget();
  const emit = (name, ...detail) => events.dispatchEvent(new CustomEvent(name, { detail }));
  const decode = (text) => Uint8Array.from(atob(text), (char) => char.charCodeAt(0));
  const absent = { message: "This page does not hold this layer's tensors.", buffers: [] };
  return {
    get: (trait) => state[trait],
    set(trait, value) {
      if (state[trait] === value) return;
      state[trait] = value;
      emit(`change:${trait}`);
    },
    save_changes() {},
    on: (name, handler) => events.addEventListener(name, (event) => handler(...event.detail)),
    off() {}, // a page's view lasts as long as the page
    send({ row, isolated, ticket }) {
      const { buffers, ...reply } = state._replies[`${row},${Number(isolated)}`] ?? absent;
      emit("msg:custom", { ...reply, ticket }, buffers.map(decode));
    },
  };
}

hosted(render).render({
  model: pageModel(JSON.parse(document.getElementById("state").textContent)),
  el: document.querySelector("main"),
});
