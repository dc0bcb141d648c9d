// Draws a profile. Whatever the program named goes into text nodes, never into markup.

/**
 * @typedef {{host: string, seconds: number, in_mpi: number, threads: number, waited: number, kept_waiting: number,
 *   delay: number, calls: number[][], sent_to: number[][], waited_for: number[][]}} Rank
 * @typedef {{name: string, count: number, seconds: number, bytes: number, most_seconds: number,
 *   most_rank: number}} Call
 * @typedef {{version: string, command: string[], started: number, straggler: number | null, ranks: Rank[],
 *   calls: Call[], block: number, traffic: number[][], waiting: number[][], message_sizes: number[][],
 *   collective_sizes: number[][], communicators: {name: string, size: number, count: number, seconds: number}[],
 *   fabrics: {name: string, links: number, count: number, bytes: number}[]}} Profile
 * @typedef {Node | string} Content
 */

const find = (/** @type {string} */ selector) => /** @type {HTMLElement} */ (document.querySelector(selector));
/** @type {Profile} */
const job = JSON.parse(find("#data").textContent ?? "");
const ranks = job.ranks;
const hosts = new Set(ranks.map((rank) => rank.host));

const COLOURS = ["#2f74d0", "#e8892b", "#2a9d7f", "#c9508f", "#7b61c9", "#c9b02e"].slice(0, job.calls.length);
const [OTHER, IDLE, BLUE, RED] = ["#7d8896", "var(--idle)", "var(--blue)", "var(--red)"];
const MOST_ROWS = 32;
const MOST_COLUMNS = 256;
const SHADES = 8;

// Numbers

const sum = (/** @type {number[]} */ values) => values.reduce((total, value) => total + value, 0);
const most = (/** @type {number[]} */ values) => values.reduce((high, value) => Math.max(high, value), 0);
const range = (/** @type {number} */ length) => Array.from({ length }, (_, index) => index);
const whole = new Intl.NumberFormat("en").format;
const digits = (/** @type {number} */ value) => (value >= 99.95 ? whole(Math.round(value)) : value.toPrecision(3));
const percent = (/** @type {number} */ share) => `${(100 * share).toFixed(1)}%`;
const counted = (/** @type {number} */ count, /** @type {string} */ noun) =>
  `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;

function time(/** @type {number} */ seconds) {
  const step = seconds === 0 ? 0 : Math.min(3, Math.max(0, Math.ceil(-Math.log10(seconds) / 3)));
  return `${seconds === 0 ? 0 : digits(seconds * 1000 ** step)} ${["s", "ms", "µs", "ns"][step]}`;
}

function size(/** @type {number} */ bytes) {
  const step = Math.min(5, Math.max(0, Math.floor(Math.log2(bytes) / 10)));
  const value = bytes / 1024 ** step;
  return `${Number.isInteger(value) ? value : digits(value)} ${["B", "KiB", "MiB", "GiB", "TiB", "PiB"][step]}`;
}

/** The times of threads add up, so they can exceed the run's. */
const capacity = (/** @type {Rank} */ rank) => Math.max(rank.seconds, rank.in_mpi, 1e-9);
const shareInMpi = (/** @type {Rank} */ rank) => rank.in_mpi / capacity(rank);
const allTime = sum(ranks.map(capacity));
const longest = most(ranks.map(capacity));

// Parts

/** @type {(tag: string, className: string, ...children: Content[]) => HTMLElement} */
function html(tag, className, ...children) {
  const element = Object.assign(document.createElement(tag), className ? { className } : {});
  element.append(...children);
  return element;
}

/** @type {(tag: string, attributes: Record<string, string | number>, ...children: Content[]) => SVGElement} */
function svg(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => element.setAttribute(name, String(value)));
  element.append(...children);
  return element;
}

const note = (/** @type {Content[]} */ ...parts) => html("p", "note", ...parts);
const columns = (/** @type {Content[]} */ ...parts) => html("div", "columns", ...parts);
const titled = (/** @type {string} */ title, /** @type {Content} */ body) =>
  html("div", "", html("h3", "", title), body);
/** A name of any length. */
const text = (/** @type {string} */ name) => Object.assign(html("span", "text", name), { title: name });
const link = (/** @type {number} */ rank) => Object.assign(html("a", "", `rank ${rank}`), { href: `#rank-${rank}` });
const placed = (/** @type {number} */ rank) =>
  hosts.size > 1 ? html("span", "", link(rank), " ", html("span", "note", text(ranks[rank].host))) : link(rank);

/** @type {(title: string, explanation: string, ...body: Content[]) => HTMLElement} */
const section = (title, explanation, ...body) => html("section", "", html("h2", "", title), note(explanation), ...body);

/** @type {(colour: string, className?: string) => HTMLElement} */
function patch(colour, className = "swatch") {
  const element = html("span", className);
  element.style.background = colour;
  return element;
}

/** @type {(...parts: [share: number, colour: string, tip?: string][]) => HTMLElement} */
function bar(...parts) {
  const element = html("div", "bar");
  for (const [share, colour, tip] of parts) {
    const part = element.appendChild(patch(colour, ""));
    part.style.width = `${100 * (share || 0)}%`;
    if (tip) explain(part, () => tip);
  }
  return element;
}

/**
 * Shows the first rows, and the rest on request.
 * @type {(headings: string[], rows: Content[][], shown?: number) => HTMLElement}
 */
function table(headings, rows, shown = 10) {
  if (rows.length === 0) return note("None.");
  const line = (/** @type {string} */ tag, /** @type {Content[]} */ cells) =>
    html("tr", "", ...cells.map((cell) => html(tag, "", cell)));
  const lines = rows.map((row, index) => Object.assign(line("td", row), { hidden: index >= shown }));
  const element = html("div", "", html("table", "", line("th", headings), ...lines));
  if (rows.length > shown) {
    const more = element.appendChild(document.createElement("details"));
    more.append(html("summary", "", `${rows.length - shown} more`));
    more.ontoggle = () => lines.slice(shown).forEach((extra) => (extra.hidden = !more.open));
  }
  return element;
}

/**
 * Gives an element a tip, and perhaps a rank to open. Both may depend on the place within it, from 0 to 1.
 * @type {(element: HTMLElement | SVGElement, words: (x: number, y: number) => string,
 *   rank?: (x: number, y: number) => number) => void}
 */
function explain(element, words, rank = undefined) {
  const tip = find("#tip");
  const within = (/** @type {MouseEvent} */ event) => {
    const box = element.getBoundingClientRect();
    const clamp = (/** @type {number} */ share) => Math.min(Math.max(share, 0), 0.999999);
    return /** @type {const} */ ([
      clamp((event.clientX - box.x) / box.width),
      clamp((event.clientY - box.y) / box.height),
    ]);
  };
  element.onmousemove = (event) => {
    Object.assign(tip, { textContent: words(...within(event)), hidden: false });
    tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 20))}px`;
    tip.style.top = `${Math.min(event.clientY + 16, innerHeight - tip.offsetHeight - 4)}px`;
  };
  element.onmouseleave = () => (tip.hidden = true);
  if (rank) element.onclick = (event) => (location.hash = `rank-${rank(...within(event))}`);
}

/** @type {(first: number, count: number) => string} */
function span(first, count) {
  const last = Math.min(first + count, ranks.length) - 1;
  return last > first ? `ranks ${first}–${last}` : `rank ${first}`;
}

/** The ranks to label along an axis. */
function ticks() {
  const step = 2 ** Math.ceil(Math.log2(Math.max(1, ranks.length / (ranks.length <= 16 ? 16 : 8))));
  return range(Math.ceil(ranks.length / step)).map((index) => index * step);
}

// Sections

function heading() {
  const where = hosts.size === 1 ? ranks[0].host : counted(hosts.size, "host");
  const date = new Date(1000 * job.started).toLocaleString("en-GB", { dateStyle: "medium", timeStyle: "short" });
  const command = job.command.map((word) => (/^[^\s"']+$/.test(word) ? word : JSON.stringify(word))).join(" ");
  document.title = `${job.command[0]?.split("/").pop()}: Weft profile`;
  const title = Object.assign(html("h1", "", command.length > 300 ? `${command.slice(0, 300)}…` : command), {
    title: command,
  });
  /** @type {(label: string, value: Content, detail: string) => HTMLElement} */
  const tile = (label, value, detail) => html("div", "tile", note(label), html("strong", "", value), note(detail));
  const shares = ranks.map(shareInMpi);
  const spread = `${percent(1 - most(shares.map((share) => 1 - share)))} to ${percent(most(shares))} by rank`;
  const [top] = job.calls;
  const straggler = job.straggler === null ? null : ranks[job.straggler];
  const tiles = [
    tile("Run time", time(most(ranks.map((rank) => rank.seconds))), "from MPI_Init to MPI_Finalize"),
    tile("Time in MPI", percent(sum(ranks.map((rank) => rank.in_mpi)) / allTime), spread),
    tile("Costliest call", top?.name ?? "None", top ? `${percent(top.seconds / allTime)} of the time` : ""),
    straggler
      ? tile("Cause of waiting", link(job.straggler ?? 0), `held others up by ${time(straggler.delay)}`)
      : tile("Cause of waiting", "No one rank", "none stands out"),
  ];
  const facts = note(`${counted(ranks.length, "rank")} on ${where} · ${date} · Weft ${job.version}`);
  return html("header", "", note("MPI profile"), title, facts, html("div", "tiles", ...tiles));
}

const LAYERS = [
  ...COLOURS.map((colour, index) => ({ colour, name: job.calls[index].name })),
  { colour: OTHER, name: "other calls" },
  { colour: IDLE, name: "outside MPI" },
];

/** A rank's seconds in each of the layers. */
function layers(/** @type {Rank} */ rank) {
  const named = COLOURS.map((_, index) => rank.calls.find(([call]) => call === index)?.[2] ?? 0);
  return [...named, Math.max(0, rank.in_mpi - sum(named)), capacity(rank) - rank.in_mpi];
}

function rankRows() {
  const row = (/** @type {Rank} */ rank, /** @type {number} */ number) => {
    const parts = layers(rank).map((seconds, index) => {
      const { colour, name } = LAYERS[index];
      return /** @type {[number, string, string]} */ ([seconds / longest, colour, `${name}: ${time(seconds)}`]);
    });
    return [placed(number), bar(...parts), percent(shareInMpi(rank))];
  };
  return html("div", "ranks", table(["", "", "in MPI"], ranks.map(row), MOST_ROWS));
}

function rankColumns() {
  const [left, top, width, height] = [64, 8, 1030, 220];
  const each = Math.ceil(ranks.length / MOST_COLUMNS);
  const groups = range(Math.ceil(ranks.length / each)).map((index) => ranks.slice(index * each, (index + 1) * each));
  const step = width / groups.length;
  const y = (/** @type {number} */ seconds) => top + height * (1 - seconds / longest);
  const shapes = LAYERS.map(() => "");
  let whiskers = "";
  const extremes = groups.map((group, index) => {
    const stacks = group.map(layers);
    let below = 0;
    LAYERS.forEach((_, layer) => {
      const above = below + sum(stacks.map((stack) => stack[layer])) / group.length;
      shapes[layer] += `M${left + index * step} ${y(below)}V${y(above)}h${step}V${y(below)}z`;
      below = above;
    });
    const times = group.map((rank) => rank.in_mpi);
    const [low, high] = [Math.min(...times), Math.max(...times)];
    whiskers += each > 1 ? `M${left + (index + 0.5) * step} ${y(low)}V${y(high)}` : "";
    return { low, high, busiest: index * each + times.indexOf(low) };
  });
  const frame = svg("rect", { class: "frame", x: left, y: top, width, height });
  const at = (/** @type {number} */ x) => Math.floor(x * groups.length);
  const words = (/** @type {number} */ x) => {
    const { low, high, busiest } = extremes[at(x)];
    const inMpi = each > 1 ? `${time(low)} (rank ${busiest}) to ${time(high)}` : time(low);
    return `${span(at(x) * each, each)}\n${inMpi} in MPI`;
  };
  explain(frame, words, (x) => extremes[at(x)].busiest);
  const below = top + height + 16;
  return svg(
    "svg",
    { viewBox: `0 0 ${left + width + 4} ${below + 20}`, role: "img", "aria-label": "Time by rank" },
    ...shapes.map((d, layer) => svg("path", { d, fill: LAYERS[layer].colour })),
    svg("path", { class: "whisker", d: whiskers, "stroke-width": 0.7 }),
    ...[0, 0.5, 1].map((part) =>
      svg("text", { x: left - 8, y: y(part * longest) + 4, "text-anchor": "end" }, time(part * longest)),
    ),
    ...ticks().map((rank) =>
      svg("text", { x: left + ((rank + 0.5) / each) * step, y: below, "text-anchor": "middle" }, `${rank}`),
    ),
    svg("text", { x: left + width / 2, y: below + 16, "text-anchor": "middle" }, "rank"),
    frame,
  );
}

function timeByRank() {
  const each = Math.ceil(ranks.length / MOST_COLUMNS);
  const explanation = [
    "A rank with little time in MPI is often the one that the others wait for.",
    each > 1
      ? `A column is the mean of ${each} ranks, and its line runs from their least to their most time in MPI.`
      : "",
    ranks.some((rank) => rank.threads > 1) ? "The times of a rank's threads are added together." : "",
  ];
  const legend = html("div", "legend", ...LAYERS.map(({ colour, name }) => html("span", "", patch(colour), name)));
  return section("Time by rank", explanation.join(" "), legend, ranks.length <= MOST_ROWS ? rankRows() : rankColumns());
}

function timeByCall() {
  const row = (/** @type {Call} */ call, /** @type {number} */ index) => [
    call.name,
    bar([call.seconds / job.calls[0].seconds, COLOURS[index] ?? OTHER]),
    percent(call.seconds / allTime),
    time(call.seconds / ranks.length),
    html("span", "", `${time(call.most_seconds)} on `, link(call.most_rank)),
    whole(call.count),
    time(call.seconds / call.count),
    call.bytes ? size(call.bytes) : "",
  ];
  const headings = ["call", "", "of the time", "mean rank", "worst rank", "calls", "each", "data"];
  return section("Time by call", "Calls and data are totals over all ranks.", table(headings, job.calls.map(row), 8));
}

/**
 * Each cell is a row, a column and, last, its value. Shades are on a logarithmic scale.
 * @type {(cells: number[][], colour: string, axes: string[], format: (value: number) => string,
 *   words: (row: string, column: string, cell: number[]) => string) => SVGElement}
 */
function heatMap(cells, colour, [rowsAre, columnsAre], format, words) {
  const blocks = Math.ceil(ranks.length / job.block);
  const isSmall = blocks <= 4;
  const [left, top, side] = [58, 40, isSmall ? 272 : 448];
  const step = side / blocks;
  const value = (/** @type {number[]} */ cell) => cell[cell.length - 1];
  const high = most(cells.map(value));
  const low = Math.min(
    high / 4,
    Math.max(
      high / 256,
      cells.reduce((least, cell) => Math.min(least, value(cell)), high),
    ),
  );
  const shade = (/** @type {number[]} */ cell) =>
    Math.max(0, Math.round(((SHADES - 1) * Math.log(value(cell) / low)) / Math.log(high / low)) || 0);
  const paint = (/** @type {number} */ level) => ({
    fill: colour,
    "fill-opacity": 0.12 + (0.88 * level) / (SHADES - 1),
  });
  const inner = blocks <= MOST_ROWS ? step - 1 : step;
  const shapes = range(SHADES).map(() => "");
  for (const cell of cells)
    shapes[shade(cell)] += `M${left + cell[1] * step} ${top + cell[0] * step}h${inner}v${inner}h${-inner}z`;

  const byPlace = new Map(cells.map((cell) => [cell[0] * blocks + cell[1], cell]));
  const frame = svg("rect", { class: "frame", x: left, y: top, width: side, height: side });
  const at = (/** @type {number} */ share) => Math.floor(share * blocks);
  const name = (/** @type {number} */ share) => span(at(share) * job.block, job.block);
  explain(
    frame,
    (x, y) => words(name(y), name(x), byPlace.get(at(y) * blocks + at(x)) ?? [0, 0, 0, 0]),
    (_, y) => at(y) * job.block,
  );

  const middle = (/** @type {number} */ rank) => ((rank + 0.5) / job.block) * step;
  /** @type {(x: number, y: number, anchor: string, label: string, more?: Record<string, string>) => SVGElement} */
  const label = (x, y, anchor, label, more = {}) => svg("text", { x, y, "text-anchor": anchor, ...more }, label);
  const inCell = (/** @type {number[]} */ cell) =>
    label(left + middle(cell[1]), top + middle(cell[0]) + 5, "middle", format(value(cell)), {
      class: shade(cell) > SHADES / 2 ? "value strong" : "value",
    });
  const [keyLeft, keyTop] = [left + side / 2 - 8 * SHADES, top + side + 12];
  return svg(
    "svg",
    {
      class: isSmall ? "map small" : "map",
      viewBox: `0 0 ${left + side + 8} ${keyTop + 16}`,
      role: "img",
      "aria-label": `${rowsAre} by ${columnsAre}`,
    },
    ...shapes.map((d, level) => svg("path", { d, ...paint(level) })),
    ...(isSmall ? cells.map(inCell) : []),
    ...ticks().flatMap((rank) => [
      label(left + middle(rank), top - 6, "middle", `${rank}`),
      label(left - 6, top + middle(rank) + 4, "end", `${rank}`),
    ]),
    label(left + side / 2, 12, "middle", columnsAre),
    label(-top - side / 2, 12, "middle", rowsAre, { transform: "rotate(-90)" }),
    ...range(SHADES).map((level) =>
      svg("rect", { x: keyLeft + 16 * level, y: keyTop, width: 16, height: 10, ...paint(level) }),
    ),
    label(keyLeft - 6, keyTop + 9, "end", format(low)),
    label(keyLeft + 16 * SHADES + 6, keyTop + 9, "start", format(high)),
    frame,
  );
}

const BLOCKS = job.block > 1 ? ` A cell joins two blocks of ${job.block} ranks.` : "";

function traffic() {
  const title = "Who sends to whom";
  const explanation = "Messages, one-sided calls, and the collectives that move a separate block between each pair.";
  if (job.traffic.length === 0) return section(title, explanation, note("None."));
  const map = heatMap(
    job.traffic,
    BLUE,
    ["sender", "receiver"],
    (bytes) => size(Math.round(bytes)),
    (from, to, [, , count, bytes]) => `${from} to ${to}\n${size(bytes)} in ${counted(count, "message")}`,
  );
  const exact =
    job.block === 1 ? job.traffic : ranks.flatMap((rank, from) => rank.sent_to.map((sent) => [from, ...sent]));
  const pairs = [...exact].sort((one, other) => other[3] - one[3]).slice(0, 50);
  const rows = pairs.map(([from, to, count, bytes]) => [
    html("span", "", link(from), " → ", link(to)),
    bar([bytes / pairs[0][3], BLUE]),
    size(bytes),
    whole(count),
  ]);
  return section(
    title,
    explanation + BLOCKS,
    columns(map, titled("Busiest pairs", table(["", "", "data", "messages"], rows, 14))),
  );
}

function waiting() {
  const title = "Who kept whom waiting";
  const explanation = "Time blocked on one peer, or on the last rank to reach a collective.";
  if (job.waiting.length === 0) return section(title, explanation, note("None."));
  const map = heatMap(
    job.waiting,
    RED,
    ["waiting rank", "rank waited for"],
    time,
    (waiter, peer, [, , seconds]) => `${waiter} waited for ${peer}\n${time(seconds)}`,
  );
  const order = (/** @type {Rank} */ one, /** @type {Rank} */ other) =>
    other.delay - one.delay || other.kept_waiting - one.kept_waiting;
  const causes = range(ranks.length)
    .sort((one, other) => order(ranks[one], ranks[other]))
    .slice(0, 50);
  const rows = causes.map((number) => {
    const { delay, kept_waiting, waited } = ranks[number];
    return [placed(number), bar([delay / ranks[causes[0]].delay, RED]), ...[delay, kept_waiting, waited].map(time)];
  });
  const meaning = " A rank's own delay is how much longer those behind it waited than it did.";
  const list = table(["", "", "own delay", "others waited", "it waited"], rows, 14);
  return section(title, explanation + meaning + BLOCKS, columns(map, titled("Likeliest causes", list)));
}

function sizes() {
  const histogram = (/** @type {number[][]} */ classes, /** @type {string} */ noun) => {
    const high = most(classes.map(([, count]) => count));
    const row = (/** @type {number[]} */ [least, count, bytes]) => [
      least < 2 ? size(least) : `${size(least)} to < ${size(2 * least)}`,
      bar([count / high, BLUE]),
      whole(count),
      size(bytes),
    ];
    return table(["size", "", noun, "data"], classes.map(row), Infinity);
  };
  return section(
    "Message sizes",
    "A collective counts once on each rank, with the data that the rank gives or gets.",
    columns(
      titled("Sends and one-sided calls", histogram(job.message_sizes, "messages")),
      titled("Collectives", histogram(job.collective_sizes, "calls")),
    ),
  );
}

function fabrics() {
  const rows = job.fabrics.map(({ name, links, count, bytes }) => [name, whole(links), whole(count), size(bytes)]);
  const explanation = "A link is one rank's path to a peer. Messages and data are those of the map above.";
  return section("Fabrics", explanation, table(["fabric", "links", "messages", "data"], rows));
}

function communicators() {
  const rows = [...job.communicators]
    .sort((one, other) => other.seconds - one.seconds)
    .map(({ name, size, count, seconds }) => [
      name ? text(name) : html("span", "note", "unnamed"),
      whole(size),
      whole(count),
      percent(seconds / allTime),
    ]);
  const explanation = "Those with the same name and size share a row. MPI_Comm_set_name tells them apart.";
  return section("Communicators", explanation, table(["name", "ranks", "calls", "of the time"], rows, 6));
}

function oneRank() {
  const choice = Object.assign(document.createElement("input"), { type: "number", min: 0, max: ranks.length - 1 });
  const [facts, details] = [html("span", "note"), html("div", "columns three")];
  const element = html("section", "", html("h2", "", html("label", "", "Rank", choice)), note(facts), details);
  const show = (/** @type {number} */ number) => {
    const rank = ranks[number];
    if (!rank) return false;
    choice.valueAsNumber = number;
    const threads = rank.threads > 1 ? `, in ${rank.threads} threads` : "";
    facts.textContent = `On ${rank.host}, it ran for ${time(rank.seconds)} and spent ${time(rank.in_mpi)} in MPI${threads}.`;
    const calls = rank.calls.map(([call, count, seconds]) => [job.calls[call].name, whole(count), time(seconds)]);
    const sent = rank.sent_to.map(([peer, count, bytes]) => [link(peer), whole(count), size(bytes)]);
    const waits = rank.waited_for.map(([peer, seconds]) => [link(peer), time(seconds)]);
    details.replaceChildren(
      titled("Costliest calls", table(["", "calls", "time"], calls, 8)),
      titled("Sent most to", table(["", "messages", "data"], sent, 8)),
      titled("Waited longest for", table(["", "time"], waits, 8)),
    );
    return true;
  };
  const follow = () => show(Number(/^#rank-(\d+)$/.exec(location.hash)?.[1])) && element.scrollIntoView();
  choice.oninput = () => show(choice.valueAsNumber);
  // A second click on the same rank must lead here too.
  addEventListener("click", () => location.hash && history.replaceState(null, "", "#"), { capture: true });
  addEventListener("hashchange", follow);
  addEventListener("load", follow);
  show(job.straggler ?? 0);
  return element;
}

find("main").append(
  heading(),
  timeByRank(),
  timeByCall(),
  waiting(),
  traffic(),
  sizes(),
  columns(fabrics(), communicators()),
  oneRank(),
);
