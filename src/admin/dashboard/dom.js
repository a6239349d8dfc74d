// Building the page. A string only ever becomes a text node, so nothing a server says is markup.

/** Characters that would hide or reorder text. Line breaks and tabs do neither. */
const UNSEEN = /[\u{e0100}-\u{e01ef}]|(?![\n\t])[\p{Cc}\p{Cf}\p{Zl}\p{Zp}]/gu;

/** @param {string} text */
function visible(text) {
  const spell = (/** @type {string} */ unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replaceAll("\r\n", "\n").replace(UNSEEN, (unseen) => unseen.split("").map(spell).join(""));
}

/**
 * @param {Child} child
 * @returns {(Node | string)[]}
 */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child instanceof Node) return [child];
  return child === false || child === null || child === undefined ? [] : [visible(String(child))];
}

/** @typedef {Record<string, string | number | boolean | undefined>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
function dress(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) element.setAttribute(name, value === true ? "" : String(value));
  }
  for (const node of nodes(children)) element.append(node);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function h(tag, attributes = {}, ...children) {
  return dress(document.createElement(tag), attributes, children);
}

/**
 * @param {keyof SVGElementTagNameMap} tag
 * @param {Attributes} attributes
 * @param {Child[]} children
 */
export function svg(tag, attributes = {}, ...children) {
  return dress(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * Replaces only those children of `region` that differ, so that a refresh keeps the reader's
 * selection and scroll position, and puts the keyboard's focus back where it was.
 * @param {Element} region
 * @param {Child[]} children
 */
export function fill(region, ...children) {
  const focused = document.activeElement;
  const key = focused && region.contains(focused) ? focusKey(focused) : null;
  const [before, after] = [[...region.childNodes], [...h("div", {}, children).childNodes]];
  after.forEach((node, place) => {
    const old = before[place];
    if (!old) region.append(node);
    else if (!old.isEqualNode(node)) old.replaceWith(node);
  });
  for (const old of before.slice(after.length)) old.remove();
  if (key && !focused?.isConnected) {
    const again = [...region.querySelectorAll("a, [id]")].find((one) => focusKey(one) === key);
    if (again instanceof HTMLElement) again.focus({ preventScroll: true });
  }
}

/** @param {Element} element */
function focusKey(element) {
  return element.id || element.getAttribute("href");
}
