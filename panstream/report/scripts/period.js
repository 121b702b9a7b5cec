// The period of the view, and what each query has in it.

/** In days. @type {Record<string, [label: string, days: number]>} */
const PRESETS = {
  "24h": ["24 hours", 1],
  "7d": ["7 days", 7],
  "30d": ["30 days", 30],
  "90d": ["90 days", 90],
  "12mo": ["12 months", 365],
};

/** One end of a period: a time on each query's own clock, or else one in UTC. @typedef {{ms: number, isUtc?: boolean}} Edge */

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
    this.newest = Number.isFinite(newest) ? newest : this.last;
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

  /** @param {string} name @param {string | null} text @param {number} intoDay @returns {Edge | null} */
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

  /** @param {Moment} moment @param {boolean} orReaches whether it is enough to reach into the period */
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

/** One query in one period. */
class Cut {
  /** @param {Query} query @param {Period} period */
  constructor(query, period) {
    this.query = query;
    this.period = period;
    const newest = new Set(tracksOf(query).flatMap((track) => track.readings.map((x) => x.moment)));
    const inside = (orReaches = false) =>
      [...newest].filter((place) => period.holds(query.moments[place], orReaches));
    // A period inside one long window shows that window.
    this.places = new Set((inside().length ? inside() : inside(true)).sort((a, b) => a - b));
    const readings = tracksOf(query).flatMap((track) => this.readings(track));
    const whole = new Set(readings.flatMap((item) => (this.isWhole(item) ? item.moment : [])));
    /** The places of the moments that are whole windows. */
    this.whole = [...this.places].filter((place) => whole.has(place));
    /** The place of the moment that cards about several groups show. */
    this.leading = this.#lead([...this.places], (place) => whole.has(place));
  }

  /** @param {Track} track */
  readings(track) {
    return track.readings.filter((reading) => this.places.has(reading.moment));
  }

  /** @param {Reading} reading */
  at(reading) {
    return this.query.moments[reading.moment];
  }

  /** @param {Reading} reading */
  isWhole(reading) {
    return this.at(reading).final && !isPartial(reading);
  }

  /** @param {Track} track */
  leadingOf(track) {
    const readings = new Map(this.readings(track).map((reading) => [reading.moment, reading]));
    const whole = new Set([...readings.values()].flatMap((x) => (this.isWhole(x) ? x.moment : [])));
    return readings.get(this.#lead([...readings.keys()], (place) => whole.has(place)) ?? -1);
  }

  /** The open window that closes next. @param {Track} track */
  currentOf(track) {
    const readings = this.readings(track);
    const closed = readings.findLast((reading) => this.at(reading).final);
    const open = readings.slice(closed ? readings.indexOf(closed) + 1 : 0);
    const until = highestOf(open.map((reading) => this.at(reading).until ?? 0));
    return open.find((reading) => (this.at(reading).until ?? 0) === until);
  }

  /**
   * The last whole window, or else a closed one, or else the open one that has come furthest.
   * @param {number[]} places @param {(place: number) => boolean} isWhole @returns {number | undefined}
   */
  #lead(places, isWhole) {
    const { moments } = this.query;
    const closed = places.filter((place) => moments[place].final);
    const until = highestOf(places.map((place) => moments[place].until ?? 0));
    // The window after a partial one inherits the flag, so of three the middle one may be whole.
    const partial = closed.at(closed.length > 2 ? -2 : -1);
    return (
      places.findLast(isWhole) ?? partial ?? places.find((x) => (moments[x].until ?? 0) === until)
    );
  }

  /** Where a window is drawn. Rolling ones are drawn where they end. @param {Moment} moment */
  span({ start = 0, end = 0 }) {
    return [Math.max(start, end - (this.query.slideMs ?? Infinity)), end];
  }

  /** The axis that all its charts share, or nothing if its windows have no dates. */
  get axis() {
    const moments = [...this.places].map((place) => this.query.moments[place]);
    const times = moments.flatMap((moment) => {
      if (moment.until === undefined) return [];
      return this.query.slideMs && !moment.final ? moment.until : this.span(moment);
    });
    return times.length ? new TimeAxis(lowestOf(times), highestOf(times)) : undefined;
  }

  /**
   * A figure over all the whole windows: their total if it adds up, and otherwise their average.
   * Its range joins theirs end to end, which holds however alike their errors are.
   * @param {Track} track @param {string} key @returns {Point | undefined}
   */
  summary(track, key) {
    const whole = this.readings(track).filter((reading) => this.isWhole(reading));
    const points = whole.flatMap((reading) => reading.figures[key] ?? []);
    const isSound = (/** @type {Point} */ x) => !x.label && (!x.doubt || x.doubt === "noisy");
    if (points.length < Math.max(this.whole.length, 2) || !points.every(isSound)) return undefined;
    const divisor = this.#addsUp(key) ? 1 : points.length;
    /** @param {"value" | "low" | "high"} end */
    const joined = (end) => points.reduce((sum, x) => sum + (x[end] ?? Infinity), 0) / divisor;
    return {
      value: joined("value"),
      low: joined("low"),
      high: Number.isFinite(joined("high")) ? joined("high") : null,
      form: points[0].form,
      doubt:
        2 * points.filter((point) => point.doubt).length >= points.length ? "noisy" : undefined,
    };
  }

  /** @param {string} key */
  summaryName(key) {
    return [this.#addsUp(key) ? "Total" : "Average", counted(this.whole.length, this.query.unit)];
  }

  /** @param {string} key */
  #addsUp(key) {
    return this.query.measures[key].addsUp && !this.query.slideMs;
  }
}
