// Users by their number of events, with the PBD and its mixture drawn over them.

const MOST_BARS = 40;
/** @type {Record<string, string>} */
const CURVE_NAMES = { fit: "PBD fit", mixture: "mixture of PBDs" };

/** @param {Bin} bin @returns {Point} */
const binPoint = ([, value, low, high]) => ({ value, low, high });

/** The axis of counts from 1 to `last`. It is logarithmic where bars would be too thin. */
class CountAxis {
  /** @param {number} last */
  constructor(last) {
    this.last = last;
    this.isLogarithmic = last > MOST_BARS;
  }

  /** @param {number} k */
  x(k) {
    const { last } = this;
    return onSide(this.isLogarithmic ? Math.log(2 * k) / Math.log(2 * last + 1) : (k - 0.5) / last);
  }

  /** @returns {Tick[]} */
  ticks() {
    let counts = Array.from({ length: this.last }, (_, place) => place + 1);
    if (this.isLogarithmic) counts = counts.filter((k) => /^[125]0*$/.test(`${k}`));
    else if (this.last > 12) counts = counts.filter((k) => k === 1 || k % 5 === 0);
    const isMinor = (/** @type {number} */ k) => this.isLogarithmic && !`${k}`.startsWith("1");
    return counts.map((k) => ({ place: this.x(k), label: number(k), minor: isMinor(k) }));
  }
}

/** @param {Histogram} histogram @param {string} when */
function histogramChart({ exactly, atLeast, curves }, when) {
  const bins = exactly.length ? exactly : atLeast;
  const isAtLeast = bins === atLeast && bins.length > 0;
  const axis = new CountAxis(bins.length ? highestOf(bins.map(([k]) => k)) : curves.fit.length);
  const scale = Scale.holding(
    bins.map(binPoint),
    Math.max(highestOf(Object.values(curves).flat()), 0),
  );
  const chart = new Chart();
  /** @param {number} k @param {string} text */
  const addTip = (k, text) => {
    const lines = () => [counted(k, "event") + (isAtLeast ? " or more" : ""), text];
    chart.tips.push({ left: axis.x(k - 0.5), right: axis.x(k + 0.5), lines });
  };
  for (const bin of bins) {
    const [k, value, low, high] = bin;
    const [left, right] = [axis.x(k - 0.5), axis.x(k + 0.5)];
    const gap = (right - left) >> 3;
    if (axis.isLogarithmic) {
      chart.draw("band", box(left, right, scale.y(high), scale.y(low)), BOARD.rangeName);
      chart.step("outline", left, right, scale.y(value), "users");
    } else {
      const bar = box(left + gap, right - gap, scale.y(value), SIDE);
      if (isLost(binPoint(bin))) chart.draw("bars faint", bar, "may be only noise");
      else chart.draw("bars", bar, "users");
      chart.draw("whiskers", whisker(axis.x(k), gap, scale.y(high), scale.y(low)), BOARD.rangeName);
    }
    if (scale.isBelow(binPoint(bin))) chart.draw("beyond", level(left, right, 0), BEYOND);
    addTip(k, `Users: ${inFull(written(binPoint(bin)))}`);
  }
  chart.bringForward("whiskers");
  if (!bins.length)
    curves.fit.forEach((share, n) => addTip(n + 1, `${percent(share / 100)} by the PBD`));
  for (const [kind, heights] of Object.entries(curves)) {
    /** @type {[number, number][]} */
    const points = heights.map((height, place) => [axis.x(place + 1), scale.y(height)]);
    chart.draw(kind, line(points), CURVE_NAMES[kind]);
    if (!axis.isLogarithmic) chart.draw(`${kind}-dots`, points.map(([x, y]) => dot(x, y)).join(""));
  }
  return chart.figure(
    `Users by their number of events, ${when}`,
    axis.ticks(),
    scale.ticks(bins.length ? compact : (share) => `${compact(share)}%`),
    (isAtLeast ? "at least this many events" : "events per user") +
      (axis.isLogarithmic ? " (log scale)" : ""),
  );
}

/** @param {Histogram} histogram */
function histogramTable({ exactly, atLeast, curves }) {
  const columns = Object.entries({ Exactly: exactly, "At least": atLeast }).filter(
    ([, x]) => x.length,
  );
  if (!columns.length) {
    const rows = curves.fit.map((share, place) => ({
      label: counted(place + 1, "event"),
      cells: [{ text: percent(share / 100) }],
    }));
    return [table({ headings: ["Users with", "Share, by the PBD"], rows })];
  }
  const rows = columns[0][1].map(([k], place) => ({
    label: counted(k, "event"),
    cells: columns.map(([, bins]) => (bins[place] ? binPoint(bins[place]) : BLANK)),
  }));
  return [table({ headings: ["Users with", ...columns.map(([title]) => title)], rows })];
}
