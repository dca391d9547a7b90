// Builds DOM elements and updates them in place. A string always becomes a text node, and is never parsed as HTML.

const SVG = "http://www.w3.org/2000/svg";
// Control characters and direction overrides could hide or disguise a name, so they are shown as \uXXXX.
// eslint-disable-next-line no-control-regex
const INVISIBLE = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

/**
 * Creates an element, as in h("a.big.red", {href: "#", key: 1, onclick}, ...children). The attributes are optional.
 * `key` identifies a list item, so that `render` can keep its element when the list changes.
 */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const isSvg = ["svg", "path"].includes(tag);
  const element = isSvg ? document.createElementNS(SVG, tag) : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "key" || name.startsWith("on")) element[name] = value;
    else if (name === "class") classes.push(value || "");
    else if (value !== false && value != null) setAttribute(element, name, value === true ? "" : value);
  }
  if (classes.length) element.setAttribute("class", classes.join(" "));
  element.append(...toNodes(children));
  return element;
}

/** Updates `parent`'s children to match `children`. Only differences are applied, so focus and selection survive. */
export function render(parent, ...children) {
  const focused = document.activeElement;
  updateChildren(parent, toNodes(children));
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
}

function toNodes(children) {
  const escape = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : new Text(String(child).replace(INVISIBLE, escape))));
}

function setAttribute(element, name, value) {
  if (name === "style")
    element.style.cssText = value; // The Content Security Policy forbids setting the attribute.
  else element.setAttribute(name, value);
}

/** An old node is reused for a new one with the same key or, without keys, the same position and tag. */
function updateChildren(parent, fresh) {
  const wanted = new Set(fresh.map((node) => node.key));
  const keyed = new Map();
  for (const old of [...parent.childNodes].filter((node) => node.key !== undefined)) {
    if (wanted.has(old.key)) keyed.set(old.key, old);
    else old.remove();
  }
  let next = parent.firstChild;
  for (const node of fresh) {
    const canReuseNext = next && next.key === undefined && next.nodeName === node.nodeName;
    const old = node.key === undefined ? canReuseNext && next : keyed.get(node.key);
    keyed.delete(node.key);
    if (old) update(old, node);
    if (old && old === next) next = next.nextSibling;
    else parent.insertBefore(old || node, next);
  }
  while (parent.childNodes.length > fresh.length) parent.lastChild.remove();
}

function update(old, fresh) {
  if (old instanceof Text) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) setAttribute(old, name, value);
  }
  old.onclick = fresh.onclick; // An element with any other handler is made once, and never redrawn.
  updateChildren(old, [...fresh.childNodes]);
}
