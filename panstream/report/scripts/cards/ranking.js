// The groups of a query in its leading window, from the largest to the smallest.

const ROWS_IN_VIEW = 10;
const MOST_SPARKLINES = 100;

/** @typedef {{track: Track, reading: Reading}} Member */

/**
 * The groups that have a release of the leading moment.
 * @param {Cut} cut
 * @param {Track[]} tracks
 * @returns {Member[]}
 */
function presentIn(cut, tracks) {
  return tracks.flatMap((track) => {
    const reading = cut.readings(track).findLast(({ moment }) => moment === cut.leading);
    return reading ? { track, reading } : [];
  });
}

/** @param {Cut} cut @param {Card} card */
function rankingCard(cut, card) {
  const { query } = cut;
  const [key] = card.measures ?? [];
  const title = `${cut.label(key)} by ${card.title}`;
  if (cut.leading === undefined) return emptyCard(query, "ranking", title);
  const members = presentIn(cut, query.groups).sort((a, b) => byRank(a, b, key));
  const present = new Set(members.map(({ track }) => track));
  const absent = query.groups.flatMap((track) => {
    const reading = !present.has(track) && cut.readings(track).at(-1);
    return reading ? { track, reading } : [];
  });
  // An entry that has left its list stands apart. One that has joined since does not.
  const hasLeft = (/** @type {Member} */ x) =>
    query.isList && x.reading.moment < (cut.leading ?? 0);
  const gone = absent.filter(hasLeft).sort((a, b) => b.reading.moment - a.reading.moment);
  const listed = [...members, ...absent.filter((member) => !hasLeft(member))];
  const shown = rankingTable(cut, card, listed);
  const fresh = listed.filter(({ reading }) => reading.isNew).length;
  const size = number(listed.length) + (fresh ? `, with ${number(fresh)} new` : "");
  const lost = listed.some(({ reading }) => flagsOf(query, reading, key).includes("below_noise"));
  const { name, against } = query.moments[cut.leading];
  const current = members.map(({ track }) => cut.currentOf(track)).find((x) => x?.figures[key]);
  const notes = [
    against && key === "distinct_users" && `Changes are against ${against}.`,
    listed.length > ROWS_IN_VIEW && `Scroll the list for all ${size}.`,
    current && current.moment !== cut.leading && `“So far” is in ${cut.at(current).name}.`,
    lost && "A figure that is too noisy has only its range, and its rank means little.",
    ...(card.notes ?? []),
  ].filter(Boolean);
  return section(
    "ranking",
    heading(query, title, name),
    listed.length ? shown : instead("No group has a figure in this window."),
    notes.length > 0 && note(notes.join(" ")),
    gone.length > 0 &&
      fold(`${number(gone.length)} more, listed earlier`, () => [rankingTable(cut, card, gone)]),
  );
}

/** @param {Member} a @param {Member} b @param {string} key */
const byRank = (a, b, key) =>
  Number(a.track.isRest ?? 0) - Number(b.track.isRest ?? 0) || sizeOf(b, key) - sizeOf(a, key);

/**
 * A noisy figure counts for what it surely has, or else the luckiest draws would lead the list.
 * Those that may be nothing keep their own order.
 * @param {Member} member
 * @param {string} key
 */
function sizeOf({ reading }, key) {
  const point = reading.figures[key];
  if (!point) return -1;
  if (isLost(point)) return Math.max(2 * point.low - point.value, 0);
  return hasValue(point) ? point.value : point.low;
}

/** @param {Cut} cut @param {Card} card @param {Member[]} members */
function rankingTable(cut, card, members) {
  const { query } = cut;
  const keys = card.measures ?? [];
  const [key, ...columns] = keys;
  const isLeading = (/** @type {Reading} */ reading) => reading.moment === cut.leading;
  const changed =
    key === "distinct_users" && members.some((x) => isLeading(x.reading) && x.reading.change);
  const summaries = members.map(({ track }) => cut.summary(track, key));
  const [hasSummary, hasTrend] = [summaries.some(Boolean), cut.whole.length > 1];
  const drawn = bars(
    members.map((x) =>
      isLeading(x.reading) && !x.track.isRest ? x.reading.figures[key] : undefined,
    ),
  );
  /** @param {string[]} lines */
  const twoLines = ([first, second]) => html("span", {}, first, " ", html("small", {}, second));
  const headings = [
    card.title,
    key === "ratio" ? "Ratio" : cut.label(key),
    ...(changed ? ["Change"] : []),
    ...columns.map((other) => cut.label(other)),
    ...(hasSummary ? [twoLines(cut.summaryName(key))] : []),
    ...(hasTrend ? [html("span", { class: "spark" }, "Trend")] : []),
  ];
  const rows = members.map(({ track, reading }, place) => {
    const current = cut.currentOf(track);
    const notes = [
      track.isRest && "every value that is not listed",
      !isLeading(reading) && cut.at(reading).name,
      current?.figures[key] && current !== reading && `so far ${inFull(figureOf(current, key))}`,
      ...keys.map((other) => inSentence(cut.otherLabel(reading, other) ?? "")),
    ];
    // A row is too noisy only if the figure that ranks it is.
    const flags = keys.flatMap((x, n) =>
      flagsOf(query, reading, x).filter((y) => !n || y !== "below_noise"),
    );
    return {
      label: track.label,
      group: track.key,
      cells: [
        figureOf(reading, key),
        ...(changed ? [(isLeading(reading) && changeOf(reading)) || BLANK] : []),
        ...columns.map((other) => reading.figures[other] ?? BLANK),
        ...(hasSummary ? [summaries[place] ?? BLANK] : []),
        ...(hasTrend ? [place < MOST_SPARKLINES ? sparkline(cut, track, key) : BLANK] : []),
      ],
      flags: [...new Set(flags)],
      note: notes.filter(Boolean).join(", "),
      isNew: reading.isNew,
      bar: drawn[place],
    };
  });
  return table({ headings, rows, compact: true });
}

/**
 * Each group against its baseline, and the period's other windows in a fold.
 * @param {Cut} cut
 */
function comparisonCard(cut) {
  const { query } = cut;
  const title = query.moments.findLast((moment) => moment.comparison)?.comparison?.title;
  if (!title) return undefined;
  const places = [...new Set([cut.leading ?? -1, ...[...cut.places].reverse()])];
  const [first, ...others] = places
    .map((x) => query.moments[x])
    .filter((moment) => moment?.comparison);
  if (!first?.comparison) return emptyCard(query, "comparison", title);
  const rows = () =>
    others.flatMap(({ name, comparison }) =>
      (comparison?.table?.rows ?? []).map((row) => ({ ...row, note: `${row.note}, ${name}` })),
    );
  const headings = first.comparison.table?.headings ?? [];
  return section(
    "comparison",
    heading(query, first.comparison.title ?? "", first.name),
    partBody(first.comparison, first.name),
    others.length > 0 &&
      fold(counted(others.length, `other ${query.unit}`), () => [
        table({ headings, rows: rows() }),
      ]),
  );
}
