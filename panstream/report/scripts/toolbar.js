// The controls above the cards: the period, and the downloads.

/** @param {string} name */
const dateField = (name) => /** @type {HTMLInputElement} */ (byId(name));

function startToolbar() {
  byId("dates").addEventListener("submit", (event) => {
    event.preventDefault();
    const [since, until] = ["since", "until"].map((name) => dateField(name).value || null);
    goTo({ period: null, since, until });
  });
  // A report carries its CSV compressed, since that takes a tenth of the room.
  const link = document.querySelector("#gzipped");
  link?.addEventListener("click", async (event) => {
    event.preventDefault();
    const gzipped = atob(link.getAttribute("href")?.split(",")[1] ?? "");
    const bytes = Uint8Array.from(gzipped, (byte) => byte.charCodeAt(0));
    const text = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
    const file = await new Response(text, { headers: { "Content-Type": "text/csv" } }).blob();
    html("a", { href: URL.createObjectURL(file), download: "panstream.csv" }).click();
  });
}

/** @param {Period} period */
function drawToolbar(period) {
  const { since, until } = period;
  const presets = byId("periods");
  const hadFocus = presets.contains(document.activeElement);
  const choices = [...period.choices.map(([name, [label]]) => [name, label]), ["all", "All"]];
  presets.replaceChildren(
    ...choices.map(([name, label]) => {
      const change = { period: name === "all" ? null : name, since: null, until: null };
      return viewLink(change, { "aria-current": name === period.preset && "true" }, label);
    }),
  );
  if (hadFocus)
    /** @type {HTMLElement | null} */ (presets.querySelector("[aria-current]"))?.focus();
  const days = {
    since: since?.ms ?? period.first,
    until: (until?.ms ?? (period.preset && since ? period.newest : period.last)) - 1,
  };
  for (const [name, ms] of Object.entries(days)) {
    dateField(name).value = Number.isFinite(ms) ? isoDay(ms) : "";
  }
  byId("dates").hidden = presets.hidden = !(Number.isFinite(period.last) || since || until);
  for (const link of document.querySelectorAll("a[data-route]")) {
    const [path, filters] = (link.getAttribute("data-route") ?? "").split("?");
    const wanted = new URLSearchParams(filters);
    for (const [edge, instant, day] of /** @type {const} */ ([
      [since, "since", "from"],
      [until, "until", "to"],
    ])) {
      if (!edge || !Number.isFinite(edge.ms)) continue;
      if (edge.isUtc) wanted.set(instant, new Date(edge.ms + 1).toISOString());
      else wanted.set(day, isoDay(days[instant]));
    }
    link.setAttribute("href", wanted.size ? `${path}?${wanted}` : path);
  }
}
