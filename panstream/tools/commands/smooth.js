// Draws each group of `panstream smooth`: its noisy counts, and what is inferred from them.

/**
 * @typedef {{name: string, noisy: (number | null)[], mean: number[], low: number[], high:
 * number[], partial: boolean[]}} SmoothedGroup
 */
/**
 * `starts` is null unless the steps are rising times.
 * @typedef {{steps: string[], starts: number[] | null, rangeName: string, groups: SmoothedGroup[]}}
 * Smoothed
 */

const LONGEST_LABEL = 10;

/**
 * The edges of the steps, and the ticks.
 * @param {Smoothed} result
 * @returns {[number[], Tick[]]}
 */
function stepAxis({ steps, starts }) {
  if (starts) {
    const lengths = starts.slice(1).map((ms, place) => ms - starts[place]);
    const axis = new TimeAxis(starts[0], starts[lengths.length] + lengths[lengths.length - 1]);
    return [
      [...starts.map((ms) => axis.x(ms)), SIDE],
      axis.ticks(Math.min(lowestOf(lengths), DAY)),
    ];
  }
  const every = Math.ceil(steps.length / MOST_TICKS_WHEN_NARROW);
  const ticks = steps.map((step, place) => ({
    place: onSide((place + 0.5) / steps.length),
    label: step.slice(0, LONGEST_LABEL),
    minor: (place / every) % 2 === 1,
  }));
  const edges = [...steps.map((_, place) => onSide(place / steps.length)), SIDE];
  return [edges, ticks.filter((_, place) => place % every === 0)];
}

/** @param {Smoothed} result @param {SmoothedGroup} group */
function smoothedChart(result, { name, noisy, mean, low, high, partial }) {
  const [edges, ticks] = stepAxis(result);
  const [chart, scale] = [new Chart(), new Scale(highestOf([...high, ...noisy.map(Number)]))];
  const isDense = result.steps.length > MOST_SPARSE_STEPS;
  result.steps.forEach((step, at) => {
    const [left, right, count] = [edges[at], edges[at + 1], noisy[at]];
    chart.draw("band", box(left, right, scale.y(high[at]), scale.y(low[at])), result.rangeName);
    if (count !== null) {
      const mark = isDense
        ? level(left, right, scale.y(count))
        : dot((left + right) >> 1, scale.y(count));
      chart.draw(isDense ? "fit" : "fit-dots", mark, "noisy count, at 0 if it is negative");
    }
    const [kind, label] = partial[at] ? ["partial", "partial window"] : ["final", "posterior mean"];
    chart.step(kind, left, right, scale.y(mean[at]), label);
    const lines = () => [
      step,
      `${oneDecimal(mean[at])} (${number(low[at])} to ${number(high[at])})`,
      count === null ? "missing" : `noisy ${number(count)}`,
      ...(partial[at] ? ["partial window, so it may be too low"] : []),
    ];
    chart.tips.push({ left, right, lines });
  });
  const figure = chart.figure(`Counts of ${name} by step`, ticks, scale.ticks(), "");
  return html("div", {}, html("h3", {}, isolated(name)), figure);
}

/** @type {Smoothed} */
const SMOOTHED = JSON.parse(byId("board").textContent);
byId("charts").append(...SMOOTHED.groups.map((group) => smoothedChart(SMOOTHED, group)));
