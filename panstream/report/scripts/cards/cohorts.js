// The triangle of cohorts: who signed up in the period, and the share of them that came back.

const NEWEST_COHORTS = 8;
const SHADES = 5;

/** @param {Cut} cut @param {Card} card */
function cohortsCard(cut, card) {
  const { query } = cut;
  const keys = card.measures ?? [];
  const tracks = card.groups.map((place) => query.groups[place]);
  const byMoment = tracks.map((track) => new Map(track.readings.map((x) => [x.moment, x])));
  const cohorts = (card.cohorts ?? [])
    .filter(({ signedUp }) => cut.period.holds(signedUp))
    .map(({ signedUp, moments }) => ({
      name: signedUp.name,
      readings: moments.map((moment, age) => byMoment[age].get(moment ?? -1)),
    }));
  const known = cohorts.filter(({ readings }) =>
    readings.some((reading, age) => reading && (reading.figures[keys[age]] || reading.missing)),
  );
  const shaded = known.flatMap(({ readings }) =>
    readings.flatMap((x) => (x?.flags ? [] : (x ?? []))),
  );
  const shares = shaded.flatMap((reading) => reading.figures.retention ?? []).filter(hasValue);
  const highest = highestOf(shares.map((point) => point.value));
  const rows = known.map(({ name, readings }) => ({
    label: name,
    cells: readings.map((reading, age) =>
      reading ? cohortCell(cut, reading, keys[age], highest) : BLANK,
    ),
  }));
  const headings = () => [
    "Signed up",
    ...tracks.map((track, age) => viewLink({ group: track.key }, {}, card.names?.[age])),
  ];
  const earlier = rows.slice(0, -NEWEST_COHORTS);
  const unknown = cohorts.length - known.length;
  return section(
    "cohorts",
    heading(query, card.title),
    table({ headings: headings(), rows: rows.slice(-NEWEST_COHORTS) }),
    !rows.length && instead("No cohort signed up in this period."),
    (card.notes ?? []).map(note),
    unknown > 0 &&
      note(
        `Of ${counted(unknown, "cohort")}, the size at sign-up is not here, so there is no ` +
          "share to show. Choose a heading to see those who came.",
      ),
    earlier.length > 0 &&
      fold(counted(earlier.length, "earlier cohort"), () => [
        table({ headings: headings(), rows: earlier }),
      ]),
  );
}

/**
 * Only a share of a whole window without a flag is shaded.
 * @param {Cut} cut
 * @param {Reading} reading
 * @param {string} key
 * @param {number} highest
 */
function cohortCell(cut, reading, key, highest) {
  const point = reading.figures[key];
  if (!point) return { text: reading.missing ?? "" };
  const words = withMargin(written(point));
  const remarks = flagTitles(flagsOf(cut.query, reading, key)).map(inSentence);
  if (!cut.at(reading).final) remarks.push("so far");
  if (remarks.length) {
    return { ...words, detail: [words.detail ?? [], remarks].flat().join(", "), tone: "unsure" };
  }
  const shade = Math.min(Math.floor((SHADES * point.value) / highest), SHADES - 1);
  return key === "retention" && highest > 0 ? { ...words, tone: `shade-${shade}` } : words;
}
