// A figure over time. A final release spans its window, and an interim one is a point in it.

const BEYOND = "range goes higher";
const NO_CHART = "A chart appears once there are two figures to compare.";
const ONLY_RANGES = "Where the noise is large beside the figure, only its range is drawn.";
const MOST_INTERIMS = 200;
const MOST_DOTS = 60;

/**
 * The title's line, the facts, the chart and its table.
 * @param {Cut} cut
 * @param {Track} track
 * @param {string} key
 */
function trend(cut, track, key) {
  const label = cut.label(key);
  const readings = cut.readings(track);
  const top = heading(cut.query, track.label ? label : `${label} over time`);
  if (!readings.length) return [top, instead(NOTHING_IN_PERIOD)];
  const chart = timeline(cut, track, key);
  const others = new Set(readings.flatMap((reading) => cut.otherLabel(reading, key) ?? []));
  const rows = () =>
    readings.toReversed().map((reading) => ({
      label: cut.at(reading).name,
      cells: [figureOf(reading, key)],
      flags: flagsOf(cut.query, reading, key),
      note: inSentence(cut.otherLabel(reading, key) ?? ""),
    }));
  return [
    top,
    factList(trendFacts(cut, track, key)),
    chart ?? instead(NO_CHART),
    ...[...others].map((other) => note(`Some windows show the ${inSentence(other)} instead.`)),
    chart && fold("Table", () => [table({ headings: ["Window", label], rows: rows() })]),
  ];
}

/** @param {Cut} cut @param {Track} track @param {string} key */
function trendFacts(cut, track, key) {
  const { measures } = cut.query;
  const leading = /** @type {Reading} */ (cut.leadingOf(cut.readings(track)));
  const at = cut.at(leading);
  /** @param {Reading} reading @param {string} label */
  const named = (reading, label) => {
    const remarks = [
      cut.otherLabel(reading, key) ?? [],
      flagTitles(flagsOf(cut.query, reading, key)),
    ];
    return {
      label: [label, ...remarks.flat().map(inSentence)].join(", "),
      figure: figureOf(reading, key),
    };
  };
  /** @type {Fact[]} */
  const facts = [named(leading, at.name)];
  const change = key === "distinct_users" && changeOf(leading);
  if (change) facts.push({ label: `Against ${at.against}`, figure: change });
  for (const other of measures[key].beside ?? []) {
    const figure = leading.figures[other];
    if (figure && !figure.doubt)
      facts.push({ label: figure.label ?? measures[other].label, figure });
  }
  const closed = cut.readings(track).findLast((reading) => cut.at(reading).final);
  if (closed && closed !== leading) facts.push(named(closed, cut.at(closed).name));
  const current = cut.currentOf(track);
  if (current?.figures[key] && current !== leading) {
    facts.push(named(current, `So far in ${cut.at(current).name}`));
  }
  const summary = cut.summary(track, key);
  if (summary) facts.push({ label: cut.summaryName(key).join(" of "), figure: summary });
  return facts;
}

/**
 * The chart, or nothing if there are not two figures to compare.
 * @param {Cut} cut
 * @param {Track} track
 * @param {string} key
 */
function timeline(cut, track, key) {
  const { query, axis } = cut;
  const readings = cut.readings(track).filter((reading) => cut.at(reading).until !== undefined);
  const closed = readings.filter((reading) => cut.at(reading).final);
  const runs = interimRuns(cut, track, readings, key);
  const all = [...closed, ...runs.flat()];
  const points = all.flatMap((reading) => reading.figures[key] ?? []);
  const isKnown = (/** @type {Point} */ point) => point.low > 0 || point.high !== null;
  if (!axis || !points.some(isKnown) || all.length < 2) return undefined;
  const [chart, scale] = [new Chart(), Scale.holding(points)];
  /** @param {Reading} reading @param {number} left @param {number} right */
  const addTip = (reading, left, right) => {
    const lines = () => [
      cut.at(reading).name,
      `${cut.otherLabel(reading, key) ?? cut.label(key)}: ${inFull(figureOf(reading, key))}`,
      ...flagTitles(flagsOf(query, reading, key)),
    ];
    chart.tips.push({ left, right, lines });
  };
  for (const reading of closed) {
    const [left, right] = cut.span(cut.at(reading)).map((ms) => axis.x(ms));
    const [point, flags] = [reading.figures[key], reading.flags ?? []];
    drawStep(chart, scale, point, left, right, lineOf(cut, reading, key));
    if (point && scale.isBelow(point)) chart.draw("beyond", level(left, right, 0), BEYOND);
    if (flags.includes("withheld")) chart.draw("withheld", box(left, right, 0, SIDE), "withheld");
    if (flagsOf(query, reading, key).some((flag) => !["withheld", "below_noise"].includes(flag))) {
      chart.draw("flagged", level(left, right, SIDE), "flagged");
    }
    addTip(reading, left, right);
  }
  for (const run of runs) {
    const places = run.map((reading) => axis.x(cut.at(reading).until ?? 0));
    const found = run.flatMap((reading) => reading.figures[key] ?? []);
    drawRun(chart, scale, found, places, all.length - closed.length <= MOST_DOTS);
    run.forEach((reading, place) => addTip(reading, places[place] - 5, places[place] + 5));
  }
  chart.bringForward("partial", "edited", "final", "interim-dots");
  if (points.some((point) => point.doubt === "noisy")) chart.notes.push(ONLY_RANGES);
  if (query.slideMs) chart.notes.push("The windows overlap, so each is drawn where it ends.");
  if (
    query.isList &&
    track.label &&
    cut.whole.length > closed.filter((x) => cut.isWhole(x)).length
  ) {
    chart.notes.push("In a gap it was not on the list, and so was not counted.");
  }
  const [start, end] = cut.span(cut.at(all[0]));
  const dates = daysBetween(axis.start, axis.end);
  return chart.figure(
    `${cut.label(key)} over time, ${dates}`,
    axis.ticks(runs.length ? 0 : Math.min(end - start, DAY)),
    scale.ticks(points[0].form === "share" ? percent : compact),
    dates,
  );
}

/**
 * The CSS class and the name of a window's line, so that unlike windows are not joined.
 * @param {Cut} cut
 * @param {Reading} reading
 * @param {string} key
 */
function lineOf(cut, reading, key) {
  if (isPartial(reading)) return ["partial", "partial window"];
  return cut.otherLabel(reading, key) ? ["edited", "counted otherwise"] : ["final", "estimate"];
}

/**
 * @param {Chart} chart
 * @param {Scale} scale
 * @param {Point | undefined} point
 * @param {number} left
 * @param {number} right
 * @param {string[]} line
 */
function drawStep(chart, scale, point, left, right, [kind, label]) {
  if (!point) return;
  chart.draw("band", box(left, right, scale.y(point.high), scale.y(point.low)), BOARD.rangeName);
  if (hasValue(point)) chart.step(kind, left, right, scale.y(point.value), label);
}

/**
 * The interim releases of each window, or of the open ones alone where all would crowd.
 * @param {Cut} cut
 * @param {Track} track
 * @param {Reading[]} readings
 * @param {string} key
 */
function interimRuns(cut, track, readings, key) {
  /** @param {Reading} reading */
  const runOf = (reading) =>
    [...(reading.interims ?? []), reading].filter((x) => !cut.at(x).final && x.figures[key]);
  let windows = readings;
  if (cut.query.slideMs) windows = [cut.currentOf(track) ?? []].flat();
  else if (readings.flatMap(runOf).length > MOST_INTERIMS) {
    windows = readings.filter((reading) => !cut.at(reading).final);
  }
  // The interim releases of a rolling window reach back further than the axis does.
  const start = cut.axis?.start ?? 0;
  const runs = windows.map((x) => runOf(x).filter((y) => (cut.at(y).until ?? 0) >= start));
  return runs.filter((run) => run.length);
}

/**
 * @param {Chart} chart
 * @param {Scale} scale
 * @param {Point[]} points
 * @param {number[]} places
 * @param {boolean} areFew
 */
function drawRun(chart, scale, points, places, areFew) {
  /** @param {"value" | "low" | "high"} end @returns {[number, number][]} */
  const edge = (end) => points.map((point, n) => [places[n], scale.y(point[end])]);
  const values = edge("value").filter((_, n) => hasValue(points[n]));
  chart.draw("interim-band", `${line([...edge("high"), ...edge("low").reverse()])}Z`);
  chart.draw("interim", line(values), "so far");
  chart.draw(
    "interim-dots",
    values
      .slice(areFew ? 0 : -1)
      .map(([x, y]) => dot(x, y))
      .join(""),
  );
  points.forEach((point, n) => {
    if (scale.isBelow(point)) chart.draw("beyond", level(places[n] - 8, places[n] + 8, 0), BEYOND);
  });
}

/**
 * A group's whole windows, small enough for a row. Each has a place, drawn or not.
 * @param {Cut} cut
 * @param {Track} track
 * @param {string} key
 */
function sparkline(cut, track, key) {
  const byMoment = new Map(cut.readings(track).map((reading) => [reading.moment, reading]));
  const drawn = cut.whole.map((place) => byMoment.get(place));
  const [chart, scale] = [new Chart(), Scale.holding(drawn.flatMap((x) => x?.figures[key] ?? []))];
  drawn.forEach((reading, place) => {
    const [left, right] = [place, place + 1].map((edge) => onSide(edge / drawn.length));
    if (reading)
      drawStep(chart, scale, reading.figures[key], left, right, lineOf(cut, reading, key));
  });
  return stretched(chart.paths, { class: "spark", "aria-hidden": "true" });
}
