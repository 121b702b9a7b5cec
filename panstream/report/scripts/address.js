// The page's address, which holds the whole view: the period, the figure and the group.

/**
 * The parameters to set, or with null to remove.
 * @typedef {Record<string, string | null>} Change
 */

/** @type {Board} */
const BOARD = JSON.parse(byId("board").textContent);

/** @type {WeakMap<Element, Change>} */
const CHANGES = new WeakMap();

const parameters = () => new URLSearchParams(location.search);

/**
 * It is relative, since history refuses an address that lacks the page's password.
 * @param {Change} change
 */
function addressWith(change) {
  const wanted = parameters();
  for (const [name, value] of Object.entries(change)) {
    if (value === null) wanted.delete(name);
    else wanted.set(name, value);
  }
  const query = `${wanted}`.replaceAll("%2F", "/").replaceAll("%3D", "=");
  return query ? `?${query}` : `./${location.pathname.split("/").at(-1)}`;
}

/**
 * A link to another view.
 * @param {Change} change
 * @param {Attributes} attributes
 * @param {(Child | Child[])[]} children
 */
function viewLink(change, attributes, ...children) {
  const link = html(
    "a",
    { ...attributes, "data-view": "", href: addressWith(change) },
    ...children,
  );
  CHANGES.set(link, change);
  link.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    goTo(change);
  });
  return link;
}

/** @param {Change} change */
function goTo(change) {
  const address = addressWith(change);
  if (address === addressWith({})) return;
  if (BOARD.isCut && "until" in change) return location.assign(address);
  history.pushState(null, "", address);
  dispatchEvent(new PopStateEvent("popstate"));
}

/** Each link keeps what it does not change, so all follow the address. */
function updateLinks() {
  for (const link of document.querySelectorAll("[data-view]")) {
    link.setAttribute("href", addressWith(CHANGES.get(link) ?? {}));
  }
}
