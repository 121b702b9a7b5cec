// The steps of a funnel, each as wide as its users, with its share of the first and of the one
// before.

const CONVERSIONS = ["conversion.from_first", "conversion.from_previous"];
// Of a step's height, the rest is the neck that leads to the next.
const STEP_HEIGHT = 0.6 * SIDE;

/** @param {Cut} cut @param {Card} card */
function funnelCard(cut, card) {
  const { query } = cut;
  const tracks = card.groups.map((place) => query.groups[place]);
  const steps = presentIn(cut, tracks);
  if (!steps.length) return emptyCard(query, "funnel", card.title);
  const points = steps.map(({ reading }) => reading.figures.distinct_users);
  const widest = highestOf(points.map((point) => (point ? (point.high ?? point.low) : 0)));
  const rows = steps.map(({ track, reading }, place) => ({
    label: card.names?.[tracks.indexOf(track)] ?? "",
    group: track.key,
    flags: flagsOf(query, reading, "distinct_users"),
    cells: [
      funnelStep(points[place], points[place + 1], widest || 1),
      withMargin(figureOf(reading, "distinct_users")),
      ...CONVERSIONS.map((key) => withMargin(worded(reading.figures[key] ?? BLANK))),
    ],
  }));
  const { track, reading } = steps[steps.length - 1];
  const [whole] = CONVERSIONS;
  const facts = [{ label: "From the first step to the last", figure: figureOf(reading, whole) }];
  const summary = reading.figures[whole] && cut.summary(track, whole);
  if (summary) facts.push({ label: cut.summaryName(whole).join(" of "), figure: written(summary) });
  const former = tracks.filter((x) => cut.readings(x).length && !steps.some((y) => y.track === x));
  const links = former.flatMap((x, n) => [
    n ? ", " : "",
    viewLink({ group: x.key }, {}, isolated(x.label)),
  ]);
  return section(
    "funnel",
    heading(query, card.title, cut.at(reading).name),
    reading.figures[whole] && factList(facts),
    table({ headings: ["Step", "", "Users", "Of first step", "Of step before"], rows }),
    (card.notes ?? []).map(note),
    former.length > 0 && html("p", { class: "note" }, "Other windows also have: ", links),
  );
}

/**
 * A pale rim shows how far the range reaches.
 * @param {Point | undefined} point
 * @param {Point | undefined} next
 * @param {number} widest
 */
function funnelStep(point, next, widest) {
  /** @param {number | null} users */
  const edges = (users) =>
    [-1, 1].map((side) => onSide((1 + (side * (users ?? widest)) / widest) / 2));
  const chart = new Chart();
  if (point) {
    const [left, right] = edges(point.value);
    const [outerLeft, outerRight] = edges(point.high);
    chart.draw("band", box(outerLeft, outerRight, 0, STEP_HEIGHT));
    if (hasValue(point)) chart.draw("step", box(left, right, 0, STEP_HEIGHT));
    if (hasValue(point) && next && hasValue(next)) {
      const [nextLeft, nextRight] = edges(next.value);
      chart.draw("neck", `M${left},${STEP_HEIGHT}H${right}L${nextRight},${SIDE}H${nextLeft}Z`);
    }
  }
  return stretched(chart.paths, { "aria-hidden": "true" });
}
