// Numbers and dates as text. Numbers are written as report/terminal.py writes them.

const SECOND = 1000;
const MINUTE = 60 * SECOND;
const HOUR = 60 * MINUTE;
const DAY = 24 * HOUR;
const MONTHS = "Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec".split(" ");

/** @param {Intl.NumberFormatOptions} options @returns {(value: number) => string} */
const writer = (options) =>
  new Intl.NumberFormat("en-US", { roundingMode: "halfEven", ...options }).format;
const [number, oneDecimal, twoDecimals] = [0, 1, 2].map((digits) =>
  writer({ minimumFractionDigits: digits, maximumFractionDigits: digits }),
);
const threeDigits = writer({ maximumSignificantDigits: 3 });

/** @param {number} share */
function percent(share) {
  if (share > 1 && share < 1.01) return `${twoDecimals(100 * share)}%`;
  return `${(share >= 1 ? number : threeDigits)(100 * share)}%`;
}

/** @param {number} value */
function quantity(value) {
  if (value >= 100 || Number.isInteger(value)) return number(value);
  return (value >= 0.1 ? twoDecimals : threeDigits)(value);
}

/** @type {Record<NonNullable<Point["form"]>, (value: number) => string>} */
const WRITERS = {
  count: number,
  quantity,
  share: percent,
  points: (share) => threeDigits(100 * share),
  change: (share) => `${oneDecimal(100 * share)}%`,
};

/**
 * For an axis.
 * @param {number} value
 */
function compact(value) {
  const power = Math.min(Math.floor(Math.log10(Math.max(value, 1)) / 3), 4);
  return threeDigits(value / 1000 ** power) + ["", "k", "M", "B", "T"][power];
}

/** @param {number} count @param {string} noun */
const counted = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;

/** @param {string} text */
const inSentence = (text) => text.charAt(0).toLowerCase() + text.slice(1);

/**
 * Whether its value may stand as a fact.
 * @param {Point} point
 */
const hasValue = (point) => !point.doubt && point.high !== null;

/**
 * A figure in words. Where its value is in doubt, its range stands for it.
 * @param {Point} point
 * @returns {Words}
 */
function written(point) {
  const { value, low, high, doubt } = point;
  const write = WRITERS[point.form ?? "count"];
  if (point.signed) return writtenDifference(point, write);
  if (doubt === "no share") {
    const isVague = high === null || value < 1.1;
    return { text: doubt, detail: isVague ? "more users" : `${oneDecimal(value)} times as many` };
  }
  if (high === null && low <= 0) return { text: "unknown" };
  const detail = high === null ? `${write(low)} or more` : `${write(low)} to ${write(high)}`;
  if (high === null || doubt === "saturated") return { text: `≥\u00a0${write(low)}`, detail };
  if (!isLost(point)) {
    return { text: write(value), detail, margin: `±${write(Math.max(high - value, value - low))}` };
  }
  if (low > 0) return { text: detail, tone: "bound" };
  const isUnknown = point.form === "share" && high >= 1;
  return { text: isUnknown ? "unknown" : `≤\u00a0${write(high)}`, detail, tone: "bound" };
}

/**
 * Whether noise is all that it may be.
 * @param {Point} point
 */
const isLost = (point) => point.doubt === "noisy" || (point.low <= 0 && (point.high ?? 0) > 0);

/**
 * Its tone is flat unless the range lies on one side of zero.
 * @param {Point} point
 * @param {(value: number) => string} write
 */
function writtenDifference({ value, low, high, unit = "" }, write) {
  /** @param {number} size */
  const signed = (size) => (size < 0 ? "−" : "+") + write(Math.abs(size));
  return {
    text: signed(value) + unit,
    detail: high === null ? `${signed(low)} or more` : `${signed(low)} to ${signed(high)}`,
    tone: low > 0 ? "up" : (high ?? 0) < 0 ? "down" : "flat",
  };
}

/** @param {Words} words */
const inFull = ({ text, detail }) => (detail ? `${text} (${detail})` : text);

/** @param {number} ms */
const isoDay = (ms) => new Date(ms).toISOString().slice(0, 10);

/** @param {number} ms */
const dayAndMonth = (ms) => `${new Date(ms).getUTCDate()} ${MONTHS[new Date(ms).getUTCMonth()]}`;

/** @param {number} ms */
const timeOfDay = (ms) => new Date(ms).toISOString().slice(11, ms % MINUTE ? 19 : 16);

/**
 * The days from one time up to another.
 * @param {number} start
 * @param {number} end
 */
function daysBetween(start, end) {
  const [first, last] = [start, end - 1].map(
    (ms) => `${dayAndMonth(ms)} ${new Date(ms).getUTCFullYear()}`,
  );
  return first === last ? first : `${first} to ${last}`;
}
