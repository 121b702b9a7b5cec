// The axes of a chart. Shapes lie on a square that the browser stretches to any size.

const SIDE = 2000;
const MOST_STEPS = 5;
const MOST_TICKS = 8;
const MOST_TICKS_WHEN_NARROW = 4;
const FIRST_MONDAY = 4 * DAY;
const CLOCK_STEPS = [
  ...[SECOND, MINUTE].flatMap((unit) => [1, 2, 5, 10, 15, 30].map((count) => count * unit)),
  ...[1, 2, 3, 6, 12, 24, 48, 168, 336].map((count) => count * HOUR),
];
const MONTH_STEPS = [1, 2, 3, 6, ...[1, 2, 5, 10, 20, 50, 100, 500, 2000].map((n) => 12 * n)];

/**
 * A narrow chart leaves out the label of a minor one.
 * @typedef {{place: number, label: string, minor?: boolean}} Tick
 */

/** @param {number[]} values */
const highestOf = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);
/** @param {number[]} values */
const lowestOf = (values) => values.reduce((a, b) => Math.min(a, b), Infinity);
/** @param {number} share */
const onSide = (share) => Math.round(SIDE * Math.min(Math.max(share, 0), 1));

/** The vertical axis. It holds zero, and its ticks are round numbers. */
class Scale {
  /** @param {number} above @param {number} leastStep @param {number} below */
  constructor(above, leastStep = 1, below = 0) {
    const rough = Math.max((above + below) / MOST_STEPS, leastStep);
    const power = 10 ** Math.floor(Math.log10(rough));
    this.step = power * ([1, 2, 5].find((factor) => power * factor >= rough) ?? 10);
    this.top = this.step * Math.max(Math.ceil(above / this.step), 1);
    this.bottom = -this.step * Math.ceil(below / this.step);
  }

  /**
   * A few vast ranges may run off the top, and a value that is not drawn gets no room.
   * @param {Point[]} points
   * @param {number} also
   */
  static holding(points, also = 0) {
    const leastStep = points.some((point) => point.form) ? 1e-4 : 1;
    const sound = points.filter((point) => point.doubt !== "saturated");
    const highs = sound.flatMap((point) => point.high ?? []).sort((a, b) => a - b);
    if (!highs.length) {
      return new Scale(Math.max(1.5 * highestOf(points.map(({ low }) => low)), also), leastStep);
    }
    const value = highestOf(sound.map((point) => (hasValue(point) ? point.value : point.low)));
    const enough = 2 * Math.max(value, highs[(highs.length - 1) >> 1]);
    return new Scale(Math.max(Math.min(highs[highs.length - 1], enough), value, also), leastStep);
  }

  /** @param {number | null} value */
  y(value) {
    return onSide((this.top - (value ?? Infinity)) / (this.top - this.bottom));
  }

  /** @param {Point} point */
  isBelow(point) {
    return (point.high ?? Infinity) > this.top;
  }

  /** @param {(value: number) => string} write @returns {Tick[]} */
  ticks(write = compact) {
    const first = Math.round(this.bottom / this.step);
    return Array.from({ length: Math.round(this.top / this.step) - first + 1 }, (_, count) => {
      const value = (first + count) * this.step;
      return { place: this.y(value), label: write(Math.abs(value)) };
    });
  }
}

/** The horizontal axis of time, with ticks on round dates. */
class TimeAxis {
  /** @param {number} start @param {number} end */
  constructor(start, end) {
    this.start = start;
    this.end = end;
  }

  /** @param {number} ms */
  x(ms) {
    return onSide((ms - this.start) / Math.max(this.end - this.start, 1));
  }

  /** @param {number} leastStep @returns {Tick[]} */
  ticks(leastStep) {
    const fits = (/** @type {number} */ step) => this.end - this.start < MOST_TICKS * step;
    const step = CLOCK_STEPS.find((size) => size >= leastStep && fits(size));
    const labels = step ? this.#byClock(step) : this.#byMonth();
    return labels.map(([ms, label], place) => ({
      place: this.x(ms),
      label,
      minor: labels.length > MOST_TICKS_WHEN_NARROW && place % 2 === 1,
    }));
  }

  /** @param {number} step @returns {[number, string][]} */
  #byClock(step) {
    const origin = step >= 7 * DAY ? FIRST_MONDAY : 0;
    const first = origin + step * Math.ceil((this.start - origin) / step);
    return Array.from({ length: Math.floor((this.end - first) / step) + 1 }, (_, count) => {
      const ms = first + count * step;
      return [ms, ms % DAY ? timeOfDay(ms) : dayAndMonth(ms)];
    });
  }

  #byMonth() {
    const [first, last] = [this.start, this.end].map(
      (ms) => 12 * new Date(ms).getUTCFullYear() + new Date(ms).getUTCMonth(),
    );
    const step = MONTH_STEPS.find((size) => last - first < MOST_TICKS * size) ?? last;
    /** @type {[number, string][]} */
    const labels = [];
    for (let month = step * Math.ceil(first / step); month <= last; month += step) {
      const ms = new Date(0).setUTCFullYear(Math.floor(month / 12), month % 12);
      if (ms >= this.start) labels.push([ms, month % 12 ? MONTHS[month % 12] : `${month / 12}`]);
    }
    return labels;
  }
}
