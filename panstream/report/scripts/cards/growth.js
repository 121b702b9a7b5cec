// The card of growth: retained and gained users as bars above the line, and lost ones below.

const GROWTH_PARTS = ["gained", "retained", "lost"];
const GROWTH_KEYS = [...GROWTH_PARTS, "retention"].map((part) => `growth.${part}`);

/** @param {Reading} reading */
const hasGrowth = (reading) => GROWTH_KEYS[0] in reading.figures;

/** @param {Cut} cut @param {Track} track */
function growthCard(cut, track) {
  const { query } = cut;
  if (!track.readings.some(hasGrowth)) return undefined;
  const readings = cut.readings(track).filter(hasGrowth);
  const leading = cut.leadingOf(readings);
  if (!leading) return emptyCard(query, "growth", "Growth");
  const labels = GROWTH_KEYS.map((key) => query.measures[key].label);
  /** @param {Reading} reading */
  const row = (reading) => ({
    label: cut.at(reading).name,
    cells: GROWTH_KEYS.map((key) => figureOf(reading, key)),
    flags: [...new Set(GROWTH_KEYS.flatMap((key) => flagsOf(query, reading, key)))],
  });
  const { label, cells, flags } = row(leading);
  return section(
    "growth",
    heading(query, "Growth", label, flags),
    factList(cells.map((figure, place) => ({ label: labels[place], figure }))),
    growthChart(cut, readings, labels),
    fold("Table", () => [
      table({ headings: ["Window", ...labels], rows: readings.toReversed().map(row) }),
    ]),
  );
}

/**
 * Each bar has its range. Gained users stand on the retained ones, unless those are lost in noise.
 * @param {Cut} cut
 * @param {Reading[]} readings
 * @param {string[]} labels
 */
function growthChart(cut, readings, labels) {
  const stacks = readings.map((reading) => {
    const [gained, retained, lost] = GROWTH_KEYS.flatMap((key) => reading.figures[key] ?? []);
    const base = hasValue(retained) ? retained.value : 0;
    return [
      { point: gained, base, sign: 1 },
      { point: retained, base: 0, sign: 1 },
      { point: lost, base: 0, sign: -1 },
    ];
  });
  const [above, below] = [1, -1].map((side) => {
    const parts = stacks.flat().filter(({ sign }) => sign === side);
    const tops = parts.map(({ point, base }) => ({
      ...point,
      value: base + point.value,
      high: point.high && base + point.high,
    }));
    const reach = highestOf(tops.map((point) => point.high ?? point.value));
    return Math.min(Scale.holding(tops).top, reach);
  });
  const [chart, scale] = [new Chart(), new Scale(above, 1, below)];
  const spans = readings.map((reading) => cut.span(cut.at(reading)));
  const axis = new TimeAxis(lowestOf(spans.flat()), highestOf(spans.flat()));
  readings.forEach((reading, place) => {
    const [left, right] = spans[place].map((ms) => axis.x(ms));
    const gap = (right - left) >> 3;
    stacks[place].forEach(({ point, base, sign }, part) => {
      const kind = GROWTH_PARTS[part];
      const y = (/** @type {number | null} */ users) => scale.y(base + sign * (users ?? Infinity));
      if (hasValue(point)) {
        const bar = box(left + gap, right - gap, y(point.value), y(0));
        if (isPartial(reading)) chart.draw(`${kind} faint`, bar);
        else chart.draw(kind, bar, kind);
      }
      const x = ((left + right) >> 1) + [gap, -gap, 0][part];
      chart.draw("whiskers", whisker(x, gap >> 1, y(point.high), y(point.low)));
    });
    const flags = flagsOf(cut.query, reading, GROWTH_KEYS[0]).filter((x) => x !== "below_noise");
    if (flags.length) chart.draw("flagged", level(left, right, SIDE), "flagged");
    const figures = () =>
      GROWTH_KEYS.map((key, n) => `${labels[n]}: ${inFull(figureOf(reading, key))}`);
    chart.tips.push({
      left,
      right,
      lines: () => [cut.at(reading).name, ...figures(), ...flagTitles(flags)],
    });
  });
  chart.bringForward("whiskers");
  chart.legend.set("whiskers", BOARD.rangeName);
  if (stacks.flat().some(({ point }) => point.doubt === "noisy")) chart.notes.push(ONLY_RANGES);
  if (readings.some(isPartial)) chart.notes.push("A pale bar rests on a partial window.");
  const dates = daysBetween(axis.start, axis.end);
  const ticks = axis.ticks(Math.min(spans[0][1] - spans[0][0], DAY));
  return chart.figure(`Gained, retained and lost users, ${dates}`, ticks, scale.ticks(), dates);
}
