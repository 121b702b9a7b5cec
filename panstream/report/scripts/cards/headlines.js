// The tiles at the top of the page, and the trend of the one that is chosen.

/** @typedef {{name: string, cut: Cut, track: Track, key: string, tile: HTMLElement}} Headline */

/**
 * A query's first figure has the query's name in the address.
 * @param {Cut} cut
 * @returns {Headline[]}
 */
function headlinesOf(cut) {
  const { query } = cut;
  const track = query.total;
  if (!track) return [];
  const keys = query.headlines.filter(
    (key) => query.headlines.length === 1 || track.readings.some((x) => x.figures[key]),
  );
  return keys.map((key, place) => {
    const name = place ? `${query.key}/${key}` : query.key;
    const tile = viewLink({ figure: name }, { class: "tile" }, tileLines(cut, track, key));
    return { name, cut, track, key, tile };
  });
}

/** @param {Cut} cut @param {Track} track @param {string} key */
function tileLines(cut, track, key) {
  const reading = cut.leadingOf(cut.readings(track));
  const label = inSentence(reading?.figures[key]?.label ?? cut.query.measures[key].label);
  const isOpen = reading && !cut.at(reading).final;
  const what = html(
    "span",
    { class: "what" },
    nameOf(cut.query),
    " ",
    key === "ratio" ? "ratio" : isolated(label),
    isOpen && " so far",
    " ",
  );
  if (!reading) return [what, html("small", {}, NOTHING_IN_PERIOD)];
  const [words, at] = [figureOf(reading, key), cut.at(reading)];
  const size = html("b", { class: words.text.length > 7 && "long" }, words.text);
  const range = `${BOARD.rangeName}: ${words.detail}`;
  const margin = words.margin && html("small", {}, words.margin);
  const change = key === "distinct_users" && changeOf(reading);
  const flags = tags(flagsOf(cut.query, reading, key));
  return [
    what,
    html(
      "span",
      { class: `figure ${words.tone ?? ""}`, title: words.detail && range },
      size,
      " ",
      margin,
      " ",
    ),
    html(
      "span",
      {},
      key === "ratio" && html("small", { class: "divides" }, isolated(label), " "),
      html("small", { class: "when" }, at.name, " "),
      change &&
        html(
          "small",
          { class: `change ${change.tone}`, title: change.detail },
          html("em", {}, change.text),
          ` vs ${at.against} `,
        ),
      flags,
      " ",
    ),
  ];
}

/**
 * All that is known of one group in the period.
 * @param {Cut} cut
 * @param {Track} track
 */
function groupDetails(cut, track) {
  const { headlines, measures } = cut.query;
  const keys = [...headlines, ...CONVERSIONS, "retention"].filter(
    (key, place) => key in measures && (!place || track.readings.some((x) => x.figures[key])),
  );
  const isAge = cut.query.cards.some((card) => card.kind === "cohorts");
  const ages = " Its dates are when these users were active, not when they signed up.";
  return [
    html("p", { class: "note about" }, "A group by ", isolated(track.fields), ".", isAge && ages),
    ...keys.map((key) => section("trend", trend(cut, track, key))),
    growthCard(cut, track),
    ...singleCards(cut, track),
  ];
}
