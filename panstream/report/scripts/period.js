// The period of the view.

/** In days. @type {Record<string, [label: string, days: number]>} */
const PRESETS = {
  "24h": ["24 hours", 1],
  "7d": ["7 days", 7],
  "30d": ["30 days", 30],
  "90d": ["90 days", 90],
  "12mo": ["12 months", 365],
};

/**
 * One end of a period: a time on each query's own clock, or else one in UTC.
 * @typedef {{ms: number, isUtc?: boolean}} Edge
 */

/** @param {Reading} reading */
const isPartial = (reading) => reading.flags?.includes("partial") ?? false;

/** @param {Query} query */
const tracksOf = (query) => (query.total ? [query.total, ...query.groups] : query.groups);

/** A window is in a period if it ends there, or for an open one if it has been counted to there. */
class Period {
  /** Why a part of the address was passed over. @type {string[]} */
  problems = [];

  /** @param {URLSearchParams} given @param {Query[]} queries */
  constructor(given, queries) {
    const moments = queries.flatMap((query) => query.moments);
    const whole = queries.flatMap((query) => {
      const readings = tracksOf(query).flatMap((track) => track.readings);
      return readings.flatMap((item) => (isPartial(item) ? [] : query.moments[item.moment]));
    });
    this.first = lowestOf(moments.flatMap((moment) => moment.start ?? []));
    this.last = highestOf(moments.flatMap((moment) => moment.until ?? []));
    const latest = queries.flatMap((query) => query.moments.slice(-1));
    this.shortest = lowestOf(latest.map(({ start = 0, end = Infinity }) => end - start));
    // A window that was closed early can end long after the last event.
    const newest = highestOf(whole.flatMap((moment) => moment.until ?? []));
    this.hasWhole = Number.isFinite(newest);
    this.newest = this.hasWhole ? newest : this.last;
    this.since = this.#edge("since", given.get("since"), 0);
    this.until = this.#edge("until", given.get("until"), DAY);
    this.preset = this.since || this.until ? null : given.get("period") || "all";
    if (this.preset && Object.hasOwn(PRESETS, this.preset)) {
      this.since = { ms: this.newest - PRESETS[this.preset][1] * DAY };
    } else if (this.preset && this.preset !== "all") {
      this.problems.push(
        `The period “${this.preset}” is none of ${Object.keys(PRESETS).join(", ")}.`,
      );
      this.preset = "all";
    }
    if (this.since && this.until && this.until.ms <= this.since.ms) {
      this.problems.push("The period ends before it begins.");
    }
  }

  /**
   * @param {string} name
   * @param {string | null} text
   * @param {number} intoDay
   * @returns {Edge | null}
   */
  #edge(name, text, intoDay) {
    if (!text) return null;
    // A plus sign that was not escaped arrives as a space.
    const [, day, time, zone = "Z"] =
      /^(\d{4}-\d\d-\d\d)(?:[T ]([\d:.]+)(Z|[-+ ]\d\d:?\d\d)?)?$/.exec(text) ?? [];
    const ms = Date.parse(`${day}T${time ?? "00:00"}${zone.replace(" ", "+")}`);
    if (!Number.isNaN(ms) && isoDay(Date.parse(day)) === day) {
      return time ? { ms, isUtc: true } : { ms: ms + intoDay };
    }
    this.problems.push(
      `“${name}=${text}” is passed over, since it is not a date such as 2026-03-01.`,
    );
    return null;
  }

  /** The presets that show more than two windows, and less than everything. */
  get choices() {
    return Object.entries(PRESETS).filter(
      ([name, [, days]]) =>
        name === this.preset ||
        (2 * this.shortest < days * DAY && (BOARD.isCut || days * DAY < this.newest - this.first)),
    );
  }

  /**
   * @param {Moment} moment
   * @param {boolean} orReaches whether it is enough to reach into the period
   */
  holds({ start, until, utc }, orReaches = false) {
    if (start === undefined || until === undefined || utc === undefined) return true;
    const on = (/** @type {Edge} */ edge) => edge.ms + (edge.isUtc ? until - utc : 0);
    const [since, end] = [
      this.since ? on(this.since) : -Infinity,
      this.until ? on(this.until) : Infinity,
    ];
    return since < Math.min(until, end) && (until <= end || (orReaches && start < end));
  }
}
