// clang-format off
R"page(<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Memory plan</title>
<style>
  :root {
    color-scheme: light dark;
    --paper: #fff; --panel: #f6f7f9; --ink: #1c2330; --faint: #687285; --rule: #dde1e8;
    --mark: #ffe9a8; --barrier: #d1383d; --keyword: #6b3fc4; --fill: 80%; --edge: 36%;
  }
  @media (prefers-color-scheme: dark) {
    :root {
      --paper: #14181f; --panel: #1b202a; --ink: #e3e7ee; --faint: #939db0; --rule: #303847;
      --mark: #54461a; --barrier: #ff7b7f; --keyword: #bda2ff; --fill: 30%; --edge: 72%;
    }
  }
  * { box-sizing: border-box; }
  body {
    margin: 0; height: 100vh; display: grid; grid-template: auto 1fr / 1fr 1fr;
    font: 14px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper);
  }
  header {
    grid-column: 1 / -1; display: flex; flex-wrap: wrap; align-items: center; gap: 8px 36px;
    padding: 12px 20px; border-bottom: 1px solid var(--rule);
  }
  header b { display: block; font-size: 18px; font-weight: 600; }
  header span { color: var(--faint); font-size: 12px; }
  header div:first-child { margin-right: auto; }
  main { overflow: auto; padding: 0 20px 20px; }
  h2 { margin: 16px 0 6px; font-size: 13px; font-weight: 600; }
  h2 span { font-weight: 400; color: var(--faint); margin-left: 8px; }
  svg { width: 100%; display: block; font-size: 11px; }
  svg text { fill: var(--faint); pointer-events: none; }
  .axis { stroke: var(--rule); fill: none; }
  .bound { stroke: var(--faint); stroke-dasharray: 2 3; }
  .total { stroke: var(--keyword); stroke-width: 1.5; fill: none; }
  .buffer rect { fill: hsl(var(--hue) 65% var(--fill)); stroke: hsl(var(--hue) 50% var(--edge)); }
  .buffer .outer { opacity: .3; stroke-dasharray: 3 2; }
  .buffer text { fill: var(--ink); font-weight: 600; }
  .buffer.on .inner { stroke: var(--ink); stroke-width: 2.5; }
  .barrier line { stroke: var(--barrier); stroke-width: 1.5; }
  .barrier .target { stroke: transparent; stroke-width: 9; }
  .barrier.on .target { stroke: var(--barrier); opacity: .3; }
  .cursor { fill: var(--ink); opacity: .1; pointer-events: none; }
  table { border-collapse: collapse; width: 100%; font-size: 13px; }
  th { color: var(--faint); font-weight: 400; text-align: left; }
  th, td { padding: 2px 12px 2px 4px; border-bottom: 1px solid var(--rule); white-space: nowrap; }
  td:last-child { white-space: normal; overflow-wrap: anywhere; unicode-bidi: isolate; }
  tr.on, .line.on { background: var(--mark); }
  #source {
    overflow: auto; padding: 10px 0; background: var(--panel); border-left: 1px solid var(--rule);
    font: 12px/1.5 ui-monospace, Menlo, Consolas, monospace;
  }
  .line { white-space: pre; width: max-content; min-width: 100%; }
  .line::before {
    content: attr(data-position); display: inline-block; width: 4ch; padding-right: 8px;
    margin-right: 10px; text-align: right; color: var(--faint); border-right: 3px solid transparent;
  }
  .line.live::before { border-color: var(--keyword); }
  .line.sync { color: var(--barrier); }
  .name { color: hsl(var(--hue) 65% var(--edge)); font-weight: 700; }
  .keyword { color: var(--keyword); }
  .comment { color: var(--faint); }
  @media (max-width: 800px) { body { display: block; height: auto; } }
</style>
</head>
<body>
<header></header>
<main></main>
<div id="source"></div>
<script id="data" type="application/json">@DATA@</script>
<script>
"use strict";
const data = JSON.parse(document.getElementById("data").textContent), {arena} = data;
// An arena is drawn as a kernel is, with steps for statements.
const {plan, source, line_positions} = !arena ? data : {
  plan: {...arena, positions: arena.steps.length, barrier_list: []},
  source: arena.steps.map(step => step.replaceAll("\n", " ")).join("\n"),
  line_positions: [...arena.steps.keys()],
};
const main = document.querySelector("main");

// All text enters the page here, as text and never as markup.
function add(parent, tag, attributes = {}, text = "") {
  const inDrawing = tag === "svg" || parent instanceof SVGElement;
  const node = inDrawing ? document.createElementNS("http://www.w3.org/2000/svg", tag)
                         : document.createElement(tag);
  for (const [key, value] of Object.entries(attributes)) node.setAttribute(key, value);
  node.textContent = text;
  return parent.appendChild(node);
}

function size(bytes) {
  const power = [3, 2, 1].find(power => bytes >= 1024 ** power) ?? 0;
  return `${+(bytes / 1024 ** power).toFixed(1)} ${["B", "KB", "MB", "GB"][power]}`;
}
const range = interval => interval ? `${interval[0]}–${interval[1]}` : "";
const titled = buffer => buffer.label ? `${buffer.name} ${buffer.label}` : buffer.name;

// Each buffer and barrier knows the nodes that stand for it, and the source lines that use it.
const items = [...plan.buffers, ...plan.barrier_list];
for (const item of items) Object.assign(item, {nodes: [], lines: []});
plan.buffers.forEach((buffer, i) => buffer.style = `--hue: ${(210 + 137.5 * i) % 360}`);
const buffersByName = new Map(plan.buffers.map(buffer => [buffer.name, buffer]));
const withLabels = text => text.replace(/\w+/g, word => {
  const label = buffersByName.get(word)?.label || buffersByName.get(word.split("_")[0])?.label;
  return label ? `${word} '${label}'` : word;
});
const lines = [];
const cursors = [];

function highlight(nodes, interval, position = -1) {
  for (const node of document.querySelectorAll(".on")) node.classList.remove("on");
  for (const node of nodes) node.classList.add("on");
  lines.forEach((line, i) => line.classList.toggle(
      "live", !!interval && interval[0] <= line_positions[i] && line_positions[i] <= interval[1]));
  for (const cursor of cursors) {
    cursor.setAttribute("x", x(position));
    cursor.setAttribute("width", position < 0 ? 0 : x(1) - x(0));
  }
}

function onPoint(node, show) {
  node.addEventListener("mouseenter", show);
  node.addEventListener("mouseleave", () => highlight([]));
}

function standFor(item, node) {
  item.nodes.push(node);
  onPoint(node, () => {
    highlight([...item.nodes, ...item.lines], item.outer, item.position);
    item.lines.at(-1)?.scrollIntoView({block: "nearest"});
    item.lines[0]?.scrollIntoView({block: "nearest"});
  });
  return node;
}

function drawHeader(title, figures) {
  document.title = title;
  for (const [figure, caption] of figures) {
    const cell = add(document.querySelector("header"), "div");
    add(cell, "b", {}, figure);
    add(cell, "span", {}, caption);
  }
}

function drawSource() {
  const token = /(\/\/.*)|\b(for|if|else|const|return|extern|struct|template|using)\b|\w+|[^\w/]+|\//g;
  source.replace(/\n$/, "").split("\n").forEach((text, i) => {
    const position = line_positions[i] ?? -1;
    const line = add(document.getElementById("source"), "div",
                     {class: "line", "data-position": position < 0 ? "" : position});
    const used = new Set(plan.barrier_list.filter(barrier => barrier.position === position));
    if (used.size > 0) line.classList.add("sync");
    for (const [word, comment, keyword] of text.matchAll(token)) {
      const buffer = buffersByName.get(word);
      if (buffer) {
        add(line, "span", {class: "name", style: buffer.style}, word);
        if (position >= 0) used.add(buffer);
      } else if (comment || keyword) {
        add(line, "span", {class: comment ? "comment" : "keyword"}, word);
      } else {
        line.append(word);
      }
    }
    for (const item of used) item.lines.push(line);
    onPoint(line, () => highlight([line, ...[...used].flatMap(item => item.nodes)], null, position));
    lines.push(line);
  });
  // Helper functions come first, and are not what the reader is after.
  lines[source.split("\n").findIndex(text => text.includes("__global__"))]?.scrollIntoView();
}

const WIDTH = 640, LEFT = 56, TOP = 8;
const x = position => LEFT + position * (WIDTH - LEFT - 4) / Math.max(plan.positions, 1);

function addHeading(title, caption = "") {
  add(add(main, "h2", {}, title), "span", {}, caption);
}

// `place` gives a buffer's top and height.
function drawChart(buffers, height, place) {
  const svg = add(main, "svg", {viewBox: `0 0 ${WIDTH} ${TOP + height + 18}`});
  add(svg, "rect", {class: "axis", x: LEFT, y: TOP, width: x(plan.positions) - LEFT, height});
  const step = Math.ceil(plan.positions / 12);
  for (let position = 0; position < plan.positions; position += step) {
    add(svg, "text", {x: x(position + .5), y: TOP + height + 14, "text-anchor": "middle"}, position);
  }
  // Outer intervals lie behind all inner ones, and small buffers in front of large ones.
  for (const kind of ["outer", "inner"]) {
    for (const buffer of [...buffers].sort((a, b) => b.bytes - a.bytes)) {
      const [top, tall] = place(buffer), [first, last] = buffer[kind] ?? buffer.inner;
      const width = x(last + 1) - x(first), y = TOP + top;
      const group = standFor(buffer, add(svg, "g", {class: "buffer", style: buffer.style}));
      add(group, "title", {}, `${titled(buffer)}: ${size(buffer.bytes)}`);
      add(group, "rect", {class: kind, x: x(first), y, width, height: Math.max(tall, 3), rx: 2});
      const caption = [titled(buffer), buffer.name].find(text => 7 * text.length + 4 < width);
      if (kind === "inner" && caption && tall >= 12) {
        add(group, "text", {x: x(first) + 4, y: y + tall / 2 + 4}, caption);
      }
    }
  }
  cursors.push(add(svg, "rect", {class: "cursor", y: TOP, height}));
  return svg;
}

function drawAddresses(title, caption, bytes) {
  const buffers = plan.buffers.filter(buffer => buffer.offset !== null && buffer.inner);
  if (buffers.length + plan.barrier_list.length === 0) return;
  addHeading(title, caption);
  const height = 190, y = address => height * (1 - address / Math.max(bytes, 1));
  const svg = drawChart(buffers, height, b => [y(b.offset + b.bytes), y(0) - y(b.bytes)]);
  let previous = -Infinity;
  const edges = [bytes, ...buffers.map(buffer => buffer.offset)];
  for (const address of edges.sort((a, b) => b - a)) {
    if (y(address) - previous < 13) continue;
    previous = y(address);
    add(svg, "text", {x: LEFT - 6, y: TOP + previous + 4, "text-anchor": "end"}, size(address));
  }
  const bound = TOP + y(plan.lower_bound_bytes);
  add(svg, "line", {class: "bound", x1: LEFT, x2: x(plan.positions), y1: bound, y2: bound});
  for (const barrier of plan.barrier_list) {
    const at = x(barrier.position + .5), ends = {x1: at, x2: at, y1: 0, y2: TOP + height + 3};
    const group = standFor(barrier, add(svg, "g", {class: "barrier"}));
    add(group, "title", {}, withLabels(barrier.reason));
    add(group, "line", {class: "target", ...ends});
    add(group, "line", ends);
  }
}

function drawRoles() {
  if (plan.roles.length === 0) return;
  addHeading("Roles", "one lane for each; ○ waits at an mbarrier, ● arrives at it");
  const row = 22, svg = drawChart([], row * plan.roles.length);
  plan.roles.forEach((role, i) => {
    const y = TOP + row * (i + .5), warps = `${role.warps} warp${role.warps === 1 ? "" : "s"}`;
    add(svg, "text", {x: LEFT - 6, y: y + 4, "text-anchor": "end"}, `${i}: ${warps}`);
    for (const {position, mbarrier, waits} of role.signals) {
      const buffer = buffersByName.get(mbarrier);
      const mark = standFor(buffer, add(svg, "g", {class: "buffer", style: buffer.style}));
      add(mark, "title", {}, `${waits ? "waits for" : "arrives at"} ${withLabels(mbarrier)}`);
      const color = "hsl(var(--hue) 65% var(--edge))";
      add(mark, "circle", {cx: x(position + .5), cy: y, r: 4,
                           style: `stroke: ${color}; fill: ${waits ? "transparent" : color}`});
    }
  });
}

function drawLiveBytes() {
  addHeading("Live bytes", "by step, in the arena and outside it");
  const height = 110, y = bytes => TOP + height * (1 - bytes / Math.max(arena.peak_bytes, 1));
  const svg = drawChart([], height), live = arena.steps.map(() => 0);
  for (const {bytes, inner: [first, last]} of arena.buffers) {
    for (let step = first; step <= last; ++step) live[step] += bytes;
  }
  const points = live.map((bytes, step) => `${x(step)},${y(bytes)} ${x(step + 1)},${y(bytes)}`);
  add(svg, "polyline", {class: "total", points: points.join(" ")});
  add(svg, "text", {x: LEFT - 6, y: TOP + 4, "text-anchor": "end"}, size(arena.peak_bytes));
}

function drawRegisters() {
  const buffers = plan.buffers.filter(buffer => buffer.memory === "local" && buffer.inner);
  if (buffers.length === 0) return;
  addHeading("Registers", "one row for each array; aliases share a row");
  const hostOf = buffer => buffer.alias ?? buffer.name;
  const hosts = [...new Set(buffers.map(hostOf))], row = 16;
  const svg = drawChart(buffers, row * hosts.length,
                        buffer => [row * hosts.indexOf(hostOf(buffer)) + 1, row - 2]);
  hosts.forEach((host, i) =>
      add(svg, "text", {x: LEFT - 6, y: TOP + row * i + 12, "text-anchor": "end"}, host));
}

// Each row is the item that it stands for, if any, and then its cells.
function drawTable(title, headings, rows) {
  if (rows.length === 0) return;
  addHeading(title);
  const table = add(main, "table"), head = add(table, "tr");
  for (const heading of headings) add(head, "th", {}, heading);
  for (const [item, ...cells] of rows) {
    const row = add(table, "tr");
    if (item) standFor(item, row);
    for (const cell of cells) add(row, "td", {}, cell ?? "");
  }
}

function drawWhyNot() {
  const names = plan.buffers.map(buffer => buffer.name);
  if (names.length < 2) return;
  addHeading("Why not?", "choose two buffers");
  const [first, second] = [0, 1].map(() => add(main, "select")), answer = add(main, "p");
  const show = () => {
    const [a, b] = [first, second].map(choice => buffersByName.get(choice.value));
    const known = plan.why_not.find(pair => [a.name, b.name].sort().join() === [pair.first, pair.second].sort().join());
    const share = a.offset === null || b.offset === null
        ? (a.alias ?? a.name) === (b.alias ?? b.name)
        : Math.max(a.offset, b.offset) < Math.min(a.offset + a.bytes, b.offset + b.bytes);
    answer.textContent = known?.reason ?? (
        share ? "They do share bytes." : a.memory !== b.memory ? `They are in ${a.memory} and in ${b.memory} memory.`
        : a.memory === "global" ? "Each has its own allocation."
        : "This page knows only the largest buffers; whyNot answers for any two.");
    highlight([...a.nodes, ...b.nodes], null, known?.position ?? -1);
  };
  [first, second].forEach((choice, i) => {
    for (const name of names) add(choice, "option", {value: name}, withLabels(name));
    choice.value = plan.why_not[0]?.[i ? "second" : "first"] ?? names[i];
    choice.addEventListener("change", show);
  });
  show();
}

function drawKernel() {
  drawHeader(`Memory plan of ${plan.kernel_name}`, [
    [plan.kernel_name, `${plan.allocator} allocator, for ${plan.target}`],
    [size(plan.shared_bytes), `shared; lower bound ${size(plan.lower_bound_bytes)}`],
    [plan.barriers, plan.barriers === 1 ? "barrier" : "barriers"],
    [plan.threads, `threads, about ${plan.estimated_registers} registers each`],
    [plan.occupancy.blocks_per_sm, `blocks an SM, limited by ${plan.occupancy.limited_by}`],
  ]);
  drawAddresses("Shared memory", "address by position; pale is the outer interval, red a barrier",
                plan.shared_bytes);
  drawRoles();
  drawRegisters();
  drawTable("Peak", [], plan.peak.map(name => buffersByName.get(name))
      .map(buffer => [buffer, withLabels(buffer.name), size(buffer.bytes)]));
  drawTable("Advice", [], [
    ...[...plan.changes_for_peak, ...plan.changes_for_conflicts].map(change => change.text),
    ...plan.idle_promotions, ...plan.advice.map(withLabels),
  ].map(advice => [null, advice]));
  drawWhyNot();
  drawTable("Barriers", ["at", "scope", "cause", "reason"],
            plan.barrier_list.map(b => [b, b.position, b.scope, b.cause, withLabels(b.reason)]));
  drawTable("Bank conflicts", ["at", "access", "ways"],
            plan.shared_accesses.filter(access => access.bank_conflict_ways > 1).map(a => [
              buffersByName.get(a.buffer), a.position,
              `${a.writes ? "writes" : "reads"} ${withLabels(a.buffer)}`, a.bank_conflict_ways]));
  drawTable("Buffers", ["buffer", "type", "memory", "bytes", "offset", "inner", "outer", "alias", "notes"],
            plan.buffers.map(b => [
              b, b.name, b.dtype, b.memory, b.bytes, b.offset, range(b.inner), range(b.outer), b.alias,
              [b.label, b.promoted && "promoted", b.note].filter(Boolean).join("; ")]));
}

function drawArena() {
  drawHeader("Global memory", [
    ["Global memory", "between the steps of one plan"],
    [size(arena.bytes), `arena; lower bound ${size(arena.lower_bound_bytes)}`],
    [size(arena.peak_bytes), "at the peak, without the arguments"],
  ]);
  drawAddresses("Arena", "address by step", arena.bytes);
  drawLiveBytes();
  drawTable("Buffers", ["buffer", "type", "bytes", "offset", "steps", "outside the arena because"],
            arena.buffers.map(b => [b, b.name, b.dtype, b.bytes, b.offset, range(b.inner), b.note]));
}

drawSource();
(arena ? drawArena : drawKernel)();
</script>
</body>
</html>
)page"
