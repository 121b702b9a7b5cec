// The pieces that every card is made of.

const BLANK = { text: "" };
const NOTHING_IN_PERIOD = "No window lies in this period.";
const MOST_ROWS_AT_ONCE = 400;

/** @param {Point | Words} cell @returns {Words} */
const worded = (cell) => ("text" in cell ? cell : written(cell));

/** @param {Reading} reading @param {string} key @returns {Words} */
function figureOf(reading, key) {
  const point = reading.figures[key];
  return point ? written(point) : { text: reading.missing ?? "not counted" };
}

/**
 * The flags that bear on one figure.
 * @param {Query} query
 * @param {Reading} reading
 * @param {string} key
 */
function flagsOf(query, reading, key) {
  const foreign = query.measures[key]?.foreignFlags ?? [];
  const point = reading.figures[key];
  const own = (reading.flags ?? []).filter((flag) => !foreign.includes(flag));
  return [...new Set([...own, ...(point && isLost(point) ? ["below_noise"] : [])])];
}

/**
 * A change's range does not allow for uncounted records.
 * @param {Reading} reading
 * @returns {Words | undefined}
 */
function changeOf({ change, flags = [] }) {
  const isUnsure = flags.includes("uncounted") || flags.includes("late");
  return change && { ...written(change), ...(isUnsure && { tone: "flat" }) };
}

/** @param {string[]} flags */
const flagTitles = (flags) => flags.flatMap((x) => (x === "withheld" ? [] : BOARD.flags[x][0]));

/** @param {string[]} flags */
const tags = (flags = []) =>
  flagTitles(flags).flatMap((title) => [" ", html("bdi", { class: "tag" }, title.toLowerCase())]);

/** @param {Query} query */
function nameOf({ name, source, removed }) {
  return [
    html("bdi", { class: "query" }, name),
    ...(source ? [" ", html("small", {}, "from ", isolated(source))] : []),
    ...(removed ? [" ", html("span", { class: "tag quiet" }, "removed")] : []),
  ];
}

/** @param {Query} query @param {string} title @param {string} when @param {string[]} flags */
function heading(query, title, when = "", flags = []) {
  const zone = query.zone !== "UTC" && html("span", { class: "zone" }, ` (${query.zone})`);
  const about = html("small", {}, nameOf(query), when && ` · ${when}`, zone);
  return html("h2", {}, isolated(title), " ", about, tags(flags));
}

/** @param {string} kind @param {(Child | Child[])[]} children */
const section = (kind, ...children) => html("section", { class: kind }, ...children);

/** @param {string} text */
const instead = (text) => html("p", { class: "instead" }, text);

/** @param {Query} query @param {string} kind @param {string} title */
const emptyCard = (query, kind, title) =>
  section(kind, heading(query, title), instead(NOTHING_IN_PERIOD));

/** @param {Words} words @param {string | undefined} small */
const withSmall = ({ text }, small) => [text, ...(small ? [" ", html("small", {}, small)] : [])];

/**
 * A margin takes less room than a range.
 * @param {Words} words
 */
const withMargin = (words) => ({ ...words, detail: words.margin ?? words.detail });

/** @param {Fact[]} facts */
function factList(facts) {
  const items = facts.map(({ label, figure }) => {
    const words = worded(figure);
    const value = html("dd", { class: words.tone }, withSmall(words, words.detail));
    return html("div", {}, html("dt", {}, isolated(label)), " ", value, " ");
  });
  return items.length > 0 && html("dl", { class: "facts" }, items);
}

/**
 * A bar for each point, on one scale.
 * @param {(Point | undefined)[]} points
 */
function bars(points) {
  const scale = Scale.holding(points.flatMap((point) => point ?? []));
  const reach = (/** @type {number | null} */ value) => along(SIDE - scale.y(value));
  return points.map((point) => {
    if (!point) return undefined;
    const size = {
      width: reach(hasValue(point) && !isLost(point) ? point.value : 0),
      height: "100%",
      rx: 3,
    };
    const range = { x1: reach(point.low), x2: reach(point.high), y1: "100%", y2: "100%" };
    return svg("svg", { "aria-hidden": "true" }, svg("rect", size), svg("line", range));
  });
}

/** @param {CardTable} model */
function table({ headings, rows, barred, compact }) {
  const drawn = barred ? bars(rows.map((row) => /** @type {Point} */ (row.cells[0]))) : [];
  const hasRange = (/** @type {CardRow["cells"][0] | undefined} */ cell) =>
    cell && !(cell instanceof Element) && worded(cell).detail;
  const ranged = rows[0]?.cells.findIndex(hasRange) ?? -1;
  const top = headings.map((title, place) => {
    const range = place > 0 && place === ranged + 1 && [" ", html("small", {}, BOARD.rangeName)];
    return html("th", { scope: "col" }, html("bdi", {}, title), range || [], " ");
  });
  const body = html("tbody");
  const more = html("button", { type: "button" });
  const addRows = () => {
    const first = body.rows.length;
    const next = rows.slice(first, first + MOST_ROWS_AT_ONCE);
    body.append(...next.map((row, n) => tableRow({ bar: drawn[first + n], ...row }, compact)));
    more.textContent = `Show more of the other ${number(rows.length - body.rows.length)}`;
    more.hidden = body.rows.length === rows.length;
  };
  more.addEventListener("click", addRows);
  addRows();
  const whole = html(
    "table",
    { class: compact && "compact" },
    html("thead", {}, html("tr", {}, top)),
    body,
  );
  return html("div", { class: "scroll" }, whole, !more.hidden && more);
}

/** @param {CardRow} row @param {boolean | undefined} compact */
function tableRow(row, compact) {
  const name = isolated(row.label);
  const label = html(
    "span",
    {},
    row.group ? viewLink({ group: row.group }, { class: "group" }, name) : name,
    row.isNew ? [" ", html("span", { class: "tag new" }, "new")] : [],
    tags(row.flags),
    row.note ? [" ", html("small", {}, row.note)] : [],
  );
  const cells = row.cells.map((cell) => {
    if (cell instanceof Element) return html("td", { class: "shape" }, cell);
    const words = worded(cell);
    const shown = withSmall(words, compact ? words.margin : words.detail);
    return html("td", { class: words.tone, title: compact && words.detail }, shown, " ");
  });
  const first = html("th", { scope: "row", class: row.bar && "barred" }, row.bar, label, " ");
  return html("tr", { class: row.group && "linked" }, first, cells);
}

/**
 * All of a part but its title.
 * @param {Part} part
 * @param {string} when
 * @returns {Child[]}
 */
function partBody(part, when) {
  return [
    factList(part.facts ?? []),
    part.instead && instead(part.instead),
    part.histogram && histogramChart(part.histogram, when),
    part.table && table(part.table),
    ...(part.notes ?? []).map(note),
    part.histogram && fold("Table", histogramTable.bind(null, part.histogram)),
  ];
}

/**
 * The cards that show one window alone. One that the leading window lacks comes from another.
 * @param {Cut} cut
 * @param {Track} track
 */
function singleCards(cut, track) {
  const readings = [cut.leadingOf(cut.readings(track)), ...cut.readings(track).toReversed()];
  /** @type {Map<string, HTMLElement>} */
  const cards = new Map();
  for (const reading of readings.filter((item) => item !== undefined)) {
    for (const part of reading.parts ?? []) {
      const [title, when] = [part.title ?? "", cut.at(reading).name];
      if (cards.has(title)) continue;
      const flags = part.histogram ? flagsOf(cut.query, reading, "distinct_users") : reading.flags;
      const top = heading(cut.query, title, when, flags);
      cards.set(title, section(part.kind ?? "", top, partBody(part, when)));
    }
  }
  return [...cards.values()];
}
