// A chart as SVG, with its legend and tooltips. Its text lies outside the stretched square, and so
// keeps its size on a phone.

/** @typedef {{left: number, right: number, lines: () => string[]}} Tip */

const MOST_SPARSE_STEPS = 120;
const FILLED_KINDS = ["band", "bars", "withheld", "gained", "retained", "lost"];

/** @param {[number, number][]} points */
const line = (points) => (points.length ? `M${points.join(" ")}` : "");
/** @param {number} left @param {number} right @param {number} y */
const level = (left, right, y) => `M${left},${y}H${Math.max(right, left + 1)}`;
/** @param {number} left @param {number} right @param {number} top @param {number} bottom */
const box = (left, right, top, bottom) => `${level(left, right, top)}V${bottom}H${left}Z`;
/**
 * A stroke's round cap stays round when the chart is stretched.
 * @param {number} x
 * @param {number} y
 */
const dot = (x, y) => `M${x},${y}h.01`;
/** @param {number} x @param {number} reach @param {number} top @param {number} bottom */
const whisker = (x, reach, top, bottom) =>
  `M${x},${bottom}V${top}${level(x - reach, x + reach, bottom)}` +
  (top ? level(x - reach, x + reach, top) : "");
/** @param {number} place */
const along = (place) => `${(100 * place) / SIDE}%`;

/** @param {Map<string, string>} paths @param {Attributes} attributes */
function stretched(paths, attributes = {}) {
  const shapes = [...paths].map(([kind, d]) => svg("path", { class: kind, d }));
  const square = { viewBox: `0 0 ${SIDE} ${SIDE}`, preserveAspectRatio: "none" };
  return svg("svg", { ...square, ...attributes }, shapes);
}

class Chart {
  /** By CSS class, from the back to the front. @type {Map<string, string>} */
  paths = new Map();
  /** @type {Map<string, string>} */
  legend = new Map();
  /** @type {Tip[]} */
  tips = [];
  /** @type {string[]} */
  notes = [];
  /** Where each line of steps has got to. @type {Map<string, number>} */
  #reached = new Map();

  /** @param {string} kind @param {string} path @param {string} label */
  draw(kind, path, label = "") {
    if (!path) return;
    this.paths.set(kind, (this.paths.get(kind) ?? "") + path);
    if (label) this.legend.set(kind, label);
  }

  /**
   * Goes on with a line of steps. It breaks where a step is missing.
   * @param {string} kind
   * @param {number} left
   * @param {number} right
   * @param {number} y
   * @param {string} label
   */
  step(kind, left, right, y, label = "") {
    const joins = this.#reached.get(kind) === left;
    this.draw(kind, joins ? `V${y}H${right}` : level(left, right, y), label);
    this.#reached.set(kind, right);
  }

  /** @param {string[]} kinds */
  bringForward(...kinds) {
    for (const kind of kinds) {
      const path = this.paths.get(kind);
      if (path && this.paths.delete(kind)) this.paths.set(kind, path);
    }
  }

  /**
   * @param {string} description
   * @param {Tick[]} xTicks
   * @param {Tick[]} yTicks
   * @param {string} xTitle
   */
  figure(description, xTicks, yTicks, xTitle) {
    const grid = yTicks.flatMap(({ place, label }) => [
      svg("line", { class: "grid", x2: "100%", y1: along(place), y2: along(place) }),
      svg("text", { class: "y", x: -8, y: along(place), dy: ".32em" }, label),
    ]);
    const marks = xTicks.flatMap(({ place, label, minor }) => [
      svg("line", { class: "tick", x1: along(place), x2: along(place), y1: "100%", y2: "103%" }),
      svg("text", { class: minor ? "x minor" : "x", x: along(place), y: "100%", dy: 19 }, label),
    ]);
    const picture = svg("svg", { role: "img", "aria-label": description }, grid, marks);
    picture.append(stretched(this.paths));
    const kind = this.tips.length > MOST_SPARSE_STEPS ? "plot dense" : "plot";
    const hint = `${description}. The arrow keys read its values.`;
    const plot = html(
      "div",
      { class: kind, tabindex: 0, role: "group", "aria-label": hint },
      picture,
    );
    addTooltips(plot, picture, this.tips);
    const entries = [...this.legend].map(([name, label]) => html("li", {}, swatch(name), label));
    const below = [
      html("p", { class: "x-title" }, xTitle),
      html("ul", { class: "legend" }, entries),
    ];
    return html("figure", {}, plot, below, this.notes.map(note));
  }
}

/** @param {string} kind */
function swatch(kind) {
  let d = FILLED_KINDS.includes(kind.split(" ")[0]) ? box(0, 20, 1, 11) : level(0, 20, 6);
  if (kind === "whiskers") d = whisker(10, 3, 1, 11);
  if (kind.endsWith("dots")) d = dot(10, 6);
  return svg(
    "svg",
    { "aria-hidden": "true", viewBox: "0 0 20 12" },
    svg("path", { class: kind, d }),
  );
}

/**
 * Shows the tooltip that is nearest to the pointer, or the one that the arrow keys have reached.
 * @param {HTMLElement} plot
 * @param {SVGElement} picture
 * @param {Tip[]} tips
 */
function addTooltips(plot, picture, tips) {
  const tooltip = html("div", { class: "tooltip", role: "status" });
  const mark = svg("rect", { class: "mark", height: "100%" });
  let shown = -1;
  tips.sort((a, b) => a.left + a.right - b.left - b.right);
  picture.append(mark);
  plot.append(tooltip);

  /** @param {number} place -1 for none */
  function show(place) {
    const tip = tips[(shown = place)];
    tooltip.replaceChildren(...(tip?.lines() ?? []).map((text) => html("p", {}, text)));
    const width = tip ? Math.max(tip.right - tip.left, 6) : 0;
    filled(mark, { x: along(tip?.left ?? 0), width: along(width) }, []);
    if (!tip) return;
    const [inner, outer] = [picture, plot].map((element) => element.getBoundingClientRect());
    const at = (/** @type {number} */ x) => inner.left - outer.left + (inner.width * x) / SIDE;
    const isLeft = tip.left + tip.right < SIDE;
    const left = isLeft ? at(tip.right) + 8 : at(tip.left) - 8 - tooltip.offsetWidth;
    tooltip.style.left = `${Math.max(Math.min(left, outer.width - tooltip.offsetWidth), 0)}px`;
  }

  /** @param {PointerEvent} event */
  function follow(event) {
    const { left, width } = picture.getBoundingClientRect();
    const x = (SIDE * (event.clientX - left)) / width;
    // Inside several, the narrowest wins, so that an interim release can be reached.
    const costs = tips.map(
      (tip) => Math.max(tip.left - x, x - tip.right, 0) + (tip.right - tip.left) / SIDE,
    );
    show(costs.indexOf(lowestOf(costs)));
  }

  plot.addEventListener("pointermove", follow);
  plot.addEventListener("pointerdown", follow);
  plot.addEventListener("pointerleave", (event) => event.pointerType === "touch" || show(-1));
  plot.addEventListener("blur", () => show(-1));
  plot.addEventListener("keydown", (event) => {
    const last = tips.length - 1;
    const earlier = shown < 0 ? last : Math.max(shown - 1, 0);
    const moves = { ArrowLeft: earlier, ArrowRight: Math.min(shown + 1, last), Home: 0, End: last };
    if (!Object.hasOwn(moves, event.key) || event.altKey) return;
    event.preventDefault();
    show(moves[/** @type {keyof moves} */ (event.key)]);
  });
}
