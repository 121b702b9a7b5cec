// Makes elements. Text is only ever added as text, so no user's value can become markup.

/** @typedef {Node | string | false | null | undefined} Child */
/** @typedef {Record<string, string | number | false | undefined>} Attributes */

/**
 * @template {Element} E
 * @param {E} element
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (value !== false && value !== undefined) element.setAttribute(name, `${value}`);
  }
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

/** @param {string} tag @param {Attributes} attributes @param {(Child | Child[])[]} children */
function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

/**
 * A user's text, kept from turning the direction of what follows.
 * @param {string} text
 */
const isolated = (text) => html("bdi", {}, text);

/** @param {string} text */
const note = (text) => html("p", { class: "note" }, text);

/** @param {string} id */
const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

/**
 * A fold that is filled when it is first opened.
 * @param {string} summary
 * @param {() => Child[]} fill
 */
function fold(summary, fill) {
  const details = html("details", {}, html("summary", {}, summary));
  const open = () => details.childNodes.length === 1 && filled(details, {}, fill());
  details.addEventListener("click", open);
  details.addEventListener("toggle", open);
  return details;
}
