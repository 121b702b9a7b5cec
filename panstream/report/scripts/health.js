// Keeps the health page current. It changes only what differs, so that open folds, the focus, the
// scroll position and a selection stay as they are.
export {};

const PERIOD_MS = 1000 * Number(document.body.dataset.refreshSeconds);
// Unlike the address that the page was opened with, this has no password, which fetch refuses.
const ADDRESS = location.origin + location.pathname + location.search;

/**
 * What a node is matched by: its tag, and for a row or a fact its heading too.
 * @param {Node} node
 */
function kind(node) {
  const heading = node instanceof Element && node.querySelector(":scope > :is(th, dt)");
  return heading ? `${node.nodeName} ${heading.textContent}` : node.nodeName;
}

/**
 * Counts the nodes of one kind from this node to its last sibling.
 * @param {string} wanted
 * @param {Node | null} node
 */
function remaining(wanted, node) {
  let count = 0;
  for (; node; node = node.nextSibling) count += Number(kind(node) === wanted);
  return count;
}

/**
 * Rewrites only the middle of a text, since a selection is lost where it is rewritten.
 * @param {Text} shown
 * @param {string} text
 */
function updateText(shown, text) {
  const old = shown.data;
  if (old === text) return;
  const shorter = Math.min(old.length, text.length);
  let [start, end] = [0, 0];
  while (start < shorter && old[start] === text[start]) start++;
  while (start + end < shorter && old.at(-1 - end) === text.at(-1 - end)) end++;
  shown.replaceData(start, old.length - start - end, text.slice(start, text.length - end));
}

/**
 * Makes an element like another, but leaves it to the reader whether a fold is open.
 * @param {Element} shown
 * @param {Element} fresh
 */
function update(shown, fresh) {
  for (const name of new Set([...shown.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === shown.getAttribute(name)) continue;
    if (value === null) shown.removeAttribute(name);
    else shown.setAttribute(name, value);
  }
  let old = shown.firstChild;
  const dropOld = () => {
    const gone = old;
    old = old?.nextSibling ?? null;
    gone?.remove();
  };
  for (const child of fresh.childNodes) {
    const differs = (/** @type {Node} */ node) => kind(node) !== kind(child);
    while (old && differs(old) && remaining(kind(old), old) > remaining(kind(old), child)) {
      dropOld();
    }
    if (!old || differs(old)) {
      shown.insertBefore(document.importNode(child, true), old);
      continue;
    }
    if (old instanceof Text && child instanceof Text) updateText(old, child.data);
    if (old instanceof Element && child instanceof Element) update(old, child);
    old = old.nextSibling;
  }
  while (old) dropOld();
}

/**
 * @param {ParentNode} page
 * @param {string} selector
 */
function find(page, selector) {
  const found = page.querySelector(selector);
  if (!found) throw new Error(`the page has no ${selector}`);
  return found;
}

/**
 * Puts the page's own verdict in place of the daemon's, which is no longer current.
 * @param {string} title
 * @param {string} reason
 */
function showStale(title, reason) {
  const page = /** @type {Element} */ (document.body.cloneNode(true));
  const drawn = find(page, ".drawn").textContent;
  const item = document.createElement("li");
  item.textContent = `${reason} All else on this page is as it was at ${drawn}.`;
  find(page, ".verdict ul").replaceChildren(item);
  find(page, ".verdict").className = "verdict failing";
  find(page, ".status").className = "status failing";
  find(page, ".verdict h2").textContent = find(page, ".status").textContent = title;
  update(document.body, page);
}

/** Draws the page anew, and says whether to go on doing so. */
async function refresh() {
  const patience = new AbortController();
  setTimeout(() => patience.abort(), PERIOD_MS);
  // With this header, an outdated password is refused without a prompt that would stall the fetch.
  const headers = { "X-Requested-With": "XMLHttpRequest" };
  const response = await fetch(ADDRESS, { headers, signal: patience.signal });
  if (response.status === 401) {
    showStale("Signed out", "The daemon no longer accepts this token. Reload the page to sign in.");
    return false;
  }
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
  find(fresh, ".refreshing").removeAttribute("hidden"); // a proxy's error page has none
  // The policy names the style and the script, so an upgraded daemon's page must be loaded whole.
  const policy = "meta[http-equiv]";
  if (find(fresh, policy).isEqualNode(find(document, policy))) update(document.body, fresh.body);
  else location.reload();
  return true;
}

/** Waits for a period, or until the tab is shown, since a hidden tab's timers are slowed. */
function pause() {
  return new Promise((resolve) => {
    setTimeout(resolve, PERIOD_MS);
    document.onvisibilitychange = () => document.hidden || resolve(undefined);
  });
}

async function keepCurrent() {
  const notice = find(document, ".refreshing");
  notice.removeAttribute("hidden");
  for (let goesOn = true; goesOn; ) {
    await pause();
    try {
      goesOn = await refresh();
    } catch {
      showStale("No answer", "The daemon does not answer, and this page keeps asking.");
    }
  }
  notice.setAttribute("hidden", "");
}

// A saved copy has no daemon to ask.
if (location.protocol.startsWith("http")) keepCurrent();
