// Builds and updates the page. A string only ever becomes a text node or an
// attribute's value, never markup.

/** @typedef {Node | string | number | false | null | undefined} Leaf */
/** @typedef {Leaf | Children} Child */
/** @typedef {{ [index: number]: Child } & unknown[]} Children */
/**
 * @typedef {Record<string, string | number | boolean | null | undefined | ((event: never) => unknown)>} Props
 */

/**
 * Makes an element. A function is a handler, `key` tells `patch` which element
 * is which, and a name that begins with `--` is a CSS variable.
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Props | string | null} [props] A string is the class.
 * @param {...Child} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function h(tag, props, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(typeof props === "string" ? { class: props } : (props ?? {}))) {
    if (value === null || value === undefined) continue;
    if (typeof value === "function" || name === "checked" || name === "indeterminate") {
      Object.assign(element, { [name]: value });
    } else if (name.startsWith("--")) element.style.setProperty(name, String(value));
    else if (name === "key") element.dataset.key = String(value);
    else if (typeof value === "boolean" && !name.startsWith("aria-")) element.toggleAttribute(name, value);
    else element.setAttribute(name, String(value));
  }
  for (const child of nodes(children)) element.append(child);
  // What may be cut short can be read by pointing at it.
  if (element.classList.contains("clip")) element.title ||= element.textContent;
  return element;
}

/**
 * @param {unknown[]} children
 * @returns {Node[]}
 */
function nodes(children) {
  return children
    .flat(Infinity)
    .filter((child) => child || child === 0)
    .map((child) => (child instanceof Node ? child : document.createTextNode(String(child))));
}

/** @param {Node | null} node */
const keyOf = (node) => (node instanceof HTMLElement ? node.dataset.key : undefined);

/**
 * Makes `parent` show `children`, keeping the elements that it can, so that an
 * update takes away neither the focus nor a selection. Of handlers, it carries
 * over only `onclick`.
 * @param {Element} parent
 * @param {...Child} children
 */
export function patch(parent, ...children) {
  const fresh = nodes(children);
  const wanted = new Set(fresh.map(keyOf));
  const keyed = new Map();
  for (const old of [...parent.childNodes]) {
    const key = keyOf(old);
    if (key === undefined) continue;
    if (wanted.has(key)) keyed.set(key, old);
    else old.remove();
  }
  /** @type {Node | null} */
  let place = parent.firstChild;
  for (const node of fresh) {
    const key = keyOf(node);
    /** @type {Node | null | undefined} */
    const old = key === undefined && keyOf(place) === undefined ? place : keyed.get(key);
    keyed.delete(key);
    const kept = old?.nodeName === node.nodeName ? update(old, node) : node;
    if (old && old === place) place = old.nextSibling;
    else if (old === kept) parent.insertBefore(old, place);
    if (old === kept) continue;
    if (old) parent.removeChild(old);
    parent.insertBefore(node, place);
  }
  while (place) {
    /** @type {Node | null} */
    const next = place.nextSibling;
    parent.removeChild(place);
    place = next;
  }
}

/**
 * @param {Node} old
 * @param {Node} fresh Of the same tag.
 */
function update(old, fresh) {
  if (!(old instanceof HTMLElement && fresh instanceof HTMLElement)) {
    return old.isEqualNode(fresh) ? old : fresh;
  }
  for (const name of old.getAttributeNames()) {
    // Whether details are open is up to the reader.
    if (!fresh.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) === value) continue;
    if (name === "style") old.style.cssText = value;
    else old.setAttribute(name, value);
  }
  old.onclick = fresh.onclick;
  if (old instanceof HTMLInputElement && fresh instanceof HTMLInputElement) {
    [old.checked, old.indeterminate] = [fresh.checked, fresh.indeterminate];
  }
  patch(old, [...fresh.childNodes]);
  return old;
}
