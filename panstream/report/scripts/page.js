// Draws the view that the address asks for, and draws again whatever a new address changes.

const KINDS = ["growth", "ranking", "funnel", "comparison", "default", "frequency", "cohorts"];
const CARD_MAKERS = { ranking: rankingCard, funnel: funnelCard, cohorts: cohortsCard };
const MOST_QUERIES = 40;
const SLICES_AS_CARDS = 3;

class Page {
  /** @type {Cut[]} */
  #cuts = [];
  /** @type {Headline[]} */
  #headlines = [];
  /** @type {string[]} */
  #problems = [];
  /** What each part of the page was last drawn for. @type {Record<string, string>} */
  #drawn = {};
  #dialog = /** @type {HTMLDialogElement} */ (byId("group"));

  constructor() {
    const close = () => parameters().has("group") && goTo({ group: null });
    this.#dialog.addEventListener("close", () => this.#dialog.open || close());
    this.#dialog.addEventListener("click", (event) => event.target === this.#dialog && close());
    byId("close").addEventListener("click", close);
    // The whole of a row leads where its name does.
    addEventListener("click", ({ target }) => {
      if (!(target instanceof Element) || target.closest("a") || `${getSelection()}`) return;
      /** @type {HTMLElement | undefined} */ (
        target.closest(".linked")?.querySelector("a")
      )?.click();
    });
    addEventListener("popstate", () => this.draw());
  }

  draw() {
    const given = parameters();
    /** @param {string} part @param {string[]} names */
    const isStale = (part, ...names) => {
      const before = this.#drawn[part];
      this.#drawn[part] = JSON.stringify(
        ["period", "since", "until", ...names].map((x) => given.get(x)),
      );
      return before !== this.#drawn[part];
    };
    if (isStale("cards")) this.#drawCards(given);
    const [figure, group] = [given.get("figure"), given.get("group")];
    const chosen = this.#headlines.find(({ name }) => name === figure);
    if (isStale("trend", "figure")) this.#drawTrend(chosen ?? this.#headlines[0]);
    const [found] = this.#cuts.flatMap((cut) =>
      cut.query.groups.flatMap((track) => (track.key === group ? { cut, track } : [])),
    );
    if (isStale("group", "group")) this.#drawGroup(found);
    const problems = [
      ...this.#problems,
      ...(figure && !chosen ? [`There is no figure “${figure}” here.`] : []),
      ...(group && !found ? [`There is no group “${group}” here.`] : []),
    ];
    byId("problems").replaceChildren(...problems.map((text) => html("li", {}, text)));
    updateLinks();
  }

  /** @param {URLSearchParams} given */
  #drawCards(given) {
    const wanted = given.get("query");
    const named = BOARD.queries.filter(({ name }) => name === wanted);
    const queries = named.length ? named : BOARD.queries;
    const period = new Period(given, queries);
    this.#problems = period.problems;
    if (wanted !== null && queries.length && !named.length) {
      this.#problems.push(`There is no query “${wanted}” here.`);
    }
    this.#cuts = queries.slice(0, MOST_QUERIES).map((query) => new Cut(query, period));
    this.#headlines = this.#cuts.flatMap(headlinesOf);
    const order = (/** @type {HTMLElement} */ card) => KINDS.indexOf(card.classList[0]);
    const cards = this.#cuts.flatMap(cardsOf).sort((a, b) => order(a) - order(b));
    const others = BOARD.queries.filter((query) => !this.#cuts.some((cut) => cut.query === query));
    drawToolbar(period);
    byId("headlines").hidden = !this.#headlines.length;
    byId("tiles").replaceChildren(...this.#headlines.map(({ tile }) => tile));
    replaceAll(byId("cards"), [...cards, noticesCard(this.#cuts), othersCard(others)]);
  }

  /** @param {Headline | undefined} chosen */
  #drawTrend(chosen) {
    for (const { tile } of this.#headlines) tile.ariaCurrent = `${tile === chosen?.tile}`;
    replaceAll(byId("trend"), chosen ? trend(chosen.cut, chosen.track, chosen.key) : []);
  }

  /** @param {{cut: Cut, track: Track} | undefined} found */
  #drawGroup(found) {
    replaceAll(byId("group-name"), [found && isolated(found.track.label)]);
    replaceAll(byId("group-cards"), found ? groupDetails(found.cut, found.track) : []);
    if (!found) this.#dialog.close();
    else if (!this.#dialog.open) this.#dialog.showModal();
  }
}

/** @param {HTMLElement} element @param {Child[]} children */
function replaceAll(element, children) {
  element.replaceChildren();
  filled(element, {}, children);
}

/** @param {Cut} cut */
function cardsOf(cut) {
  const { total, cards } = cut.query;
  /** @param {Card} card */
  const make = (card) => CARD_MAKERS[card.kind](cut, card);
  // The first few funnels or triangles of cohorts are cards. The last of those folds the others.
  const count = cards[0]?.kind === "ranking" ? cards.length : SLICES_AS_CARDS;
  const [shown, folded] = [cards.slice(0, count).map(make), cards.slice(count)];
  if (folded.length)
    shown[count - 1].append(fold(`${number(folded.length)} more`, () => folded.map(make)));
  const whole = total ? [growthCard(cut, total), ...singleCards(cut, total)] : [];
  return [...whole, ...shown, comparisonCard(cut)].filter((card) => card !== undefined);
}

/**
 * Links to the queries that are not drawn.
 * @param {Query[]} queries
 */
function othersCard(queries) {
  const links = queries.flatMap((query, place) => {
    const href = addressWith({ query: query.name, figure: null, group: null });
    return [place ? ", " : "", html("a", { href }, nameOf(query))];
  });
  const title = html("h2", {}, `Not drawn here: ${number(queries.length)} of the queries `);
  const back =
    parameters().has("query") && html("a", { href: addressWith({ query: null }) }, "Show all");
  return queries.length > 0 && section("undrawn", title, html("p", {}, links), back);
}

startToolbar();
new Page().draw();
