// Each flag of the period in words, and where it applies.

/** @param {Cut[]} cuts */
function noticesCard(cuts) {
  const extents = cuts.map(flagExtents);
  const items = Object.entries(BOARD.flags).flatMap(([flag, [title, meaning]]) => {
    const places = cuts.flatMap(({ query }, place) => {
      const extent = extents[place].get(flag);
      return extent ? [html("li", {}, nameOf(query), `: ${extent}`), " "] : [];
    });
    const words = html("p", {}, html("b", {}, isolated(title), "."), ` ${meaning} `);
    return places.length ? [words, html("ul", {}, places)] : [];
  });
  return items.length > 0 && section("notices", html("h2", {}, "Read with care "), items);
}

/** @param {Cut} cut */
function flagExtents(cut) {
  const { query } = cut;
  /** @type {Map<string, {tracks: Set<Track>, moments: Set<number>, readings: Set<Reading>}>} */
  const flagged = new Map();
  for (const track of tracksOf(query)) {
    for (const reading of cut.readings(track)) {
      const own = query.headlines.flatMap((key) => flagsOf(query, reading, key));
      for (const flag of [...(reading.flags ?? []), ...own]) {
        const found = flagged.get(flag) ?? {
          tracks: new Set(),
          moments: new Set(),
          readings: new Set(),
        };
        flagged.set(flag, found);
        found.readings.add(reading);
        found.moments.add(reading.moment);
        if (track !== query.total) found.tracks.add(track);
      }
    }
  }
  const count = tracksOf(query).flatMap((track) => cut.readings(track)).length;
  return new Map(
    [...flagged].map(([flag, { tracks, moments, readings }]) => {
      let extent = query.moments[highestOf([...moments])].name;
      if (moments.size > 1) {
        const share = `${number(readings.size)} of ${number(count)}`;
        extent = `${share} ${query.groups.length ? "releases" : "windows"}, last in ${extent}`;
      }
      const entries = `${number(tracks.size)} ${tracks.size === 1 ? "entry" : "entries"}`;
      const groups = `${number(tracks.size)} of ${counted(query.groups.length, "group")}`;
      return [flag, tracks.size ? `${query.isList ? entries : groups}; ${extent}` : extent];
    }),
  );
}
