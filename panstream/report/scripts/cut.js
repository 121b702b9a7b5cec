// What one query has in the period: its windows, the one that leads, and their average or total.

class Cut {
  /** @type {Map<Track, Reading[]>} */
  #readings;
  /**
   * Each measure's label in the leading window, whose cap may not be the newest.
   * @type {Map<string, string>}
   */
  #labels = new Map();

  /** @param {Query} query @param {Period} period */
  constructor(query, period) {
    this.query = query;
    this.period = period;
    const inside = (orReaches = false) =>
      new Map(tracksOf(query).map((track) => [track, this.#inside(track, orReaches)]));
    this.#readings = inside();
    // A period inside one long window shows that window.
    if (![...this.#readings.values()].some((found) => found.length)) this.#readings = inside(true);
    const readings = [...this.#readings.values()].flat();
    this.places = new Set(readings.map((reading) => reading.moment).sort((a, b) => a - b));
    const whole = new Set(readings.flatMap((item) => (this.isWhole(item) ? item.moment : [])));
    /** The places of the moments that are whole windows. */
    this.whole = [...this.places].filter((place) => whole.has(place));
    /** The place of the moment that cards about several groups show. */
    this.leading = this.#lead([...this.places], (place) => whole.has(place));
    for (const reading of readings.filter(({ moment }) => moment === this.leading)) {
      for (const key in reading.figures) this.#labels.set(key, this.#labelIn(reading, key));
    }
  }

  /**
   * An open window is taken as far as it had come by the period's end.
   * @param {Track} track
   * @param {boolean} orReaches
   */
  #inside(track, orReaches) {
    return track.readings.flatMap((reading) => {
      if (this.period.holds(this.at(reading), orReaches)) return reading;
      const run = this.at(reading).final ? [] : (reading.interims ?? []);
      const last = run.findLastIndex((interim) => this.period.holds(this.at(interim)));
      return last < 0 ? [] : { ...run[last], interims: run.slice(0, last) };
    });
  }

  /** @param {Track} track */
  readings(track) {
    return this.#readings.get(track) ?? [];
  }

  /** @param {string} key */
  label(key) {
    return this.#labels.get(key) ?? this.query.measures[key].label;
  }

  /**
   * A figure's own label, if that is not the period's.
   * @param {Reading} reading
   * @param {string} key
   */
  otherLabel(reading, key) {
    const own = reading.figures[key] && this.#labelIn(reading, key);
    return own === this.label(key) ? undefined : own;
  }

  /** @param {Reading} reading @param {string} key */
  #labelIn(reading, key) {
    return reading.figures[key]?.label ?? this.query.measures[key].label;
  }

  /** @param {Reading} reading */
  at(reading) {
    return this.query.moments[reading.moment];
  }

  /** @param {Reading} reading */
  isWhole(reading) {
    return this.at(reading).final && !isPartial(reading);
  }

  /** @param {Reading[]} among */
  leadingOf(among) {
    const readings = new Map(among.map((reading) => [reading.moment, reading]));
    const whole = new Set([...readings.values()].flatMap((x) => (this.isWhole(x) ? x.moment : [])));
    return readings.get(this.#lead([...readings.keys()], (place) => whole.has(place)) ?? -1);
  }

  /**
   * The open window that closes next.
   * @param {Track} track
   */
  currentOf(track) {
    const readings = this.readings(track);
    const closed = readings.findLast((reading) => this.at(reading).final);
    const open = readings.slice(closed ? readings.indexOf(closed) + 1 : 0);
    const until = highestOf(open.map((reading) => this.at(reading).until ?? 0));
    return open.find((reading) => (this.at(reading).until ?? 0) === until);
  }

  /**
   * The last whole window, or else a closed one, or else the open one that has come furthest.
   * @param {number[]} places
   * @param {(place: number) => boolean} isWhole
   * @returns {number | undefined}
   */
  #lead(places, isWhole) {
    const { moments } = this.query;
    const closed = places.filter((place) => moments[place].final);
    const until = highestOf(places.map((place) => moments[place].until ?? 0));
    // Partial windows can run on past the last event. The one after a partial window inherits its
    // flag, so where nothing is known to be whole, the middle one of three may be.
    const { hasWhole, newest } = this.period;
    const partial = hasWhole
      ? (closed.findLast((place) => (moments[place].until ?? 0) <= newest) ?? closed[0])
      : closed.at(closed.length > 2 ? -2 : -1);
    return (
      places.findLast(isWhole) ?? partial ?? places.find((x) => (moments[x].until ?? 0) === until)
    );
  }

  /**
   * Where a window is drawn. Rolling ones are drawn where they end.
   * @param {Moment} moment
   */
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
   * @param {Track} track
   * @param {string} key
   * @returns {Point | undefined}
   */
  summary(track, key) {
    const whole = this.readings(track).filter((reading) => this.isWhole(reading));
    const alike = whole.filter((reading) => !this.otherLabel(reading, key));
    const points = alike.flatMap((reading) => reading.figures[key] ?? []);
    const isSound = (/** @type {Point} */ x) => !x.doubt || x.doubt === "noisy";
    if (points.length < Math.max(this.whole.length, 2) || !points.every(isSound)) return undefined;
    const divisor = this.#addsUp(key) ? 1 : points.length;
    /** @param {(point: Point) => number} end */
    const joined = (end) => points.reduce((sum, point) => sum + end(point), 0) / divisor;
    // An end that was cut short at 0 or 100% is put back first, or the cuts would add up.
    const isFull = (/** @type {Point} */ x) => x.form === "share" && x.high === 1;
    const low = joined((x) => (x.low > 0 ? x.low : Math.min(2 * x.value - (x.high ?? 0), 0)));
    const high = joined((x) =>
      isFull(x) ? Math.max(2 * x.value - x.low, 1) : (x.high ?? Infinity),
    );
    return {
      value: joined((point) => point.value),
      low: Math.max(low, 0),
      high:
        high === Infinity
          ? null
          : Math.min(high, highestOf(points.map((x) => x.high ?? 0)) * (points.length / divisor)),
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
