// Builds elements and keeps them up to date. Strings only ever become text nodes, so nothing is read as markup.

const SVG = "http://www.w3.org/2000/svg";
const HANDLERS = ["onclick", "onpointermove", "onpointerleave", "onkeydown", "onblur"];
// Control characters and direction overrides could hide or disguise a name, so they are spelled out.
const UNSEEN = /[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]/g;

/** h("a.big.red", {href: "#", key: 1, onclick}, ...children). The attributes may be left out. */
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
  element.append(...nodes(children));
  return element;
}

/** Makes an element's children look like these. It changes only what differs, so focus and selection stay. */
export function render(parent, ...children) {
  const focused = document.activeElement;
  updateChildren(parent, nodes(children));
  if (focused !== document.activeElement && focused.isConnected) focused.focus({ preventScroll: true });
}

function nodes(children) {
  const spelled = (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return children
    .flat(Infinity)
    .filter((child) => child != null && child !== false && child !== "")
    .map((child) => (child instanceof Node ? child : new Text(String(child).replace(UNSEEN, spelled))));
}

function setAttribute(element, name, value) {
  if (name === "style")
    element.style.cssText = value; // The page's policy forbids the attribute itself.
  else element.setAttribute(name, value);
}

function updateChildren(parent, fresh) {
  const wanted = new Set(fresh.map((node) => node.key));
  const keyed = new Map();
  for (const old of [...parent.childNodes].filter((node) => node.key !== undefined)) {
    if (wanted.has(old.key)) keyed.set(old.key, old);
    else old.remove();
  }
  let next = parent.firstChild;
  for (const node of fresh) {
    const fitsNext = next && next.key === undefined && next.nodeName === node.nodeName;
    const old = node.key === undefined ? fitsNext && next : keyed.get(node.key);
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
  for (const name of HANDLERS) old[name] = fresh[name];
  updateChildren(old, [...fresh.childNodes]);
}
