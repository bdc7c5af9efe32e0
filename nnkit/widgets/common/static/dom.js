// Building elements. A string child becomes a text node, so a name is never read as markup.

function h(selector, properties, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = Object.assign(document.createElement(tag), properties);
  element.classList.add(...classes);
  fill(element, ...children);
  return element;
}

function svgElement(selector, attributes, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  if (classes.length) element.setAttribute("class", classes.join(" "));
  for (const name in attributes) element.setAttribute(name, attributes[name]);
  element.append(...children.flat(Infinity).filter(Boolean));
  return element;
}

/** Replace the children, leaving out those that a condition has made false, null or empty. */
function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(Boolean));
}

/** A name, which may be hundreds of characters long: two lines of it, and all after a click. */
function longText(selector, text) {
  const element = h(`${selector}.nn-name.nn-folded`, { title: text }, text);
  element.onclick = () => element.classList.remove("nn-folded");
  return element;
}

function button(label, title, onclick) {
  return h("button", { type: "button", title, ariaLabel: title, onclick }, label);
}

/** Listen to the model; the result stops that, for anywidget to call when the view goes. */
function listen(model, handlers) {
  const entries = Object.entries(handlers);
  for (const [event, handler] of entries) model.on(event, handler);
  return () => entries.forEach(([event, handler]) => model.off(event, handler));
}

function store(model, trait, value) {
  model.set(trait, value);
  model.save_changes();
}

/** Watch an element's size while it has one: a notebook renders a view before it attaches it. */
function onResize(element, handler) {
  const observer = new ResizeObserver(() => element.clientWidth && handler());
  observer.observe(element);
  return () => observer.disconnect();
}

/** Handle these keys alone, so that the notebook keeps its other shortcuts. */
function onKeys(element, actions) {
  element.onkeydown = (event) => {
    if (!(event.key in actions)) return;
    event.preventDefault();
    event.stopPropagation();
    actions[event.key](event);
  };
}
