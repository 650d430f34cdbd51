"use strict";
// Everything from the model goes in through textContent, so that a name can never be markup.

const byId = (id) => document.getElementById(id);
const data = JSON.parse(byId("data").textContent);
const { boxes, steps, centres } = data;
const colours = new Map(data.backends);
const layers = [...boxes.keys()].filter((index) => boxes[index].backend);
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const most = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);
const secondsOf = (box) => Number(box.time) || 0;
const totalTime = sum(boxes.map(secondsOf));

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children);
  return node;
}
const element = (tag, attributes, ...children) =>
  fill(document.createElement(tag), attributes, children);
const shape = (tag, attributes, ...children) =>
  fill(document.createElementNS(byId("graph").namespaceURI, tag), attributes, children);
const chip = (id) => element("span", { class: "chip", style: `--c: ${colours.get(id)}` }, id);
const tail = (text, length) => (text.length > length ? `…${text.slice(1 - length)}` : text);

function size(bytes) {
  const power = Math.min(Math.floor(Math.log2(bytes || 1) / 10), 3);
  return `${(bytes / 1024 ** power).toFixed(power ? 1 : 0)} ${["B", "KiB", "MiB", "GiB"][power]}`;
}

function duration(seconds) {
  if (typeof seconds !== "number") return seconds ?? "";
  if (seconds < 1e-3) return `${(seconds * 1e6).toFixed(0)} µs`;
  return seconds < 1 ? `${(seconds * 1e3).toFixed(2)} ms` : `${seconds.toFixed(2)} s`;
}

const deviation = (error) =>
  typeof error === "number" ? (error ? error.toExponential(1) : "0") : (error ?? "");

// The graph

const viewport = byId("viewport");
const arrowsOf = boxes.map(() => []);
let scale = 1;

function drawGraph() {
  const [width, height] = data.box;
  const slowest = most(boxes.map(secondsOf));
  byId("graph").setAttribute("viewBox", `0 0 ${data.canvas.join(" ")}`);
  for (const [source, target, crossing, d, routed] of data.arrows) {
    const kinds = ["arrow", crossing && "crossing", !routed && "far"].filter(Boolean);
    const arrow = shape("path", { class: kinds.join(" "), d });
    arrowsOf[source].push(arrow);
    arrowsOf[target].push(arrow);
    byId("graph").append(arrow);
  }
  return boxes.map((box, index) => {
    const [x, y] = centres[index];
    const kinds = ["box", box.fused_into !== null && "fused", box.fault && "fault"];
    const inset = box.backend ? 8 : 16;
    const share = slowest ? (width * secondsOf(box)) / slowest : 0;
    const figure = box.time === null ? deviation(box.error) : duration(box.time);
    const kind = box.parameters.function ?? box.type;
    const group = shape(
      "g",
      {
        class: kinds.filter(Boolean).join(" "),
        transform: `translate(${x - width / 2} ${y - height / 2})`,
      },
      shape("title", {}, box.name),
      shape("rect", { class: "face", width, height, rx: box.backend ? 5 : height / 2 }),
      shape("rect", { class: "share", width: share, height, rx: 5 }),
      shape("text", { class: "type", x: inset, y: 16 }, label(box.type, kind)),
      shape("text", { class: "figure", x: width - 8, y: 32 }, figure),
      shape("text", { x: inset, y: 32 }, tail(box.name, figure ? 20 : 29)),
    );
    if (box.backend) group.style.setProperty("--c", colours.get(box.backend));
    group.addEventListener("click", () => select(index, { pan: false }));
    byId("graph").append(group);
    return group;
  });
}

function label(type, kind) {
  if (kind === type || ["Activation", "Binary", "Unary"].includes(type)) return tail(kind, 24);
  return tail(`${type} ${kind}`, 24);
}

function zoom(factor) {
  const middle = [
    (viewport.scrollLeft + viewport.clientWidth / 2) / scale,
    (viewport.scrollTop + viewport.clientHeight / 2) / scale,
  ];
  scale = Math.min(Math.max(scale * factor, 0.05), 2);
  fill(byId("graph"), { width: data.canvas[0] * scale, height: data.canvas[1] * scale }, []);
  centreOn(middle);
}

function centreOn([x, y]) {
  viewport.scrollTo(x * scale - viewport.clientWidth / 2, y * scale - viewport.clientHeight / 2);
}

byId("zoom-in").addEventListener("click", () => zoom(1.4));
byId("zoom-out").addEventListener("click", () => zoom(1 / 1.4));
viewport.addEventListener("wheel", (event) => {
  if (!event.ctrlKey) return;
  event.preventDefault();
  zoom(event.deltaY < 0 ? 1.1 : 1 / 1.1);
});
viewport.addEventListener("mousemove", (event) => {
  if (event.buttons === 1) viewport.scrollBy(-event.movementX, -event.movementY);
});

// The table

// A NaN or an infinity arrives as text, and sorts as the worst.
const worstFirst = (value) => (typeof value === "string" ? -Infinity : -(value ?? -1));
const columns = [
  { title: "#", kind: "number", cell: (box, row) => String(row + 1), key: (box, row) => row },
  { title: "layer", kind: "name", cell: (box) => box.name, key: (box) => box.name },
  { title: "type", kind: "", cell: (box) => box.type, key: (box) => box.type },
  { title: "backend", kind: "", cell: (box) => chip(box.backend), key: (box) => box.backend },
  { title: "time", kind: "number", cell: (box) => duration(box.time), key: (box) => worstFirst(box.time) },
  { title: "error", kind: "number", cell: (box) => deviation(box.error), key: (box) => worstFirst(box.error) },
].filter(({ title }) => !["time", "error"].includes(title) || boxes.some((box) => box[title] !== null));

function drawTable() {
  const rows = new Map();
  layers.forEach((index, position) => {
    const box = boxes[index];
    const cells = columns.map(({ kind, cell }) => element("td", { class: kind }, cell(box, position)));
    const row = element("tr", { class: box.fault ? "fault" : "", tabindex: 0 }, ...cells);
    row.addEventListener("click", () => select(index));
    row.addEventListener("keydown", (event) => event.key === "Enter" && select(index));
    rows.set(index, row);
  });
  const body = byId("layers").querySelector("tbody");
  const headings = columns.map(({ title, kind, key }) => {
    const heading = element("th", { class: kind }, element("button", {}, title));
    heading.addEventListener("click", () => {
      for (const other of headings) other.removeAttribute("aria-sort");
      heading.setAttribute("aria-sort", "other");
      const keyed = layers.map((index, position) => [key(boxes[index], position), index]);
      keyed.sort(([a], [b]) => (a > b) - (a < b));
      for (const [, index] of keyed) body.append(rows.get(index));
      byId("layers").scrollTo(0, 0);
    });
    return heading;
  });
  byId("layers").querySelector("thead").append(element("tr", {}, ...headings));
  for (const row of rows.values()) body.append(row);
  return rows;
}

function showTab(name) {
  for (const button of document.querySelectorAll("[data-tab]")) {
    button.setAttribute("aria-pressed", button.dataset.tab === name);
    byId(button.dataset.tab).hidden = button.dataset.tab !== name;
  }
}

for (const button of document.querySelectorAll("[data-tab]")) {
  button.addEventListener("click", () => showTab(button.dataset.tab));
}
for (const link of document.querySelectorAll("[data-layer]")) {
  link.addEventListener("click", () =>
    select(layers.find((index) => boxes[index].name === link.textContent)),
  );
}
byId("search").addEventListener("input", (event) => {
  const wanted = event.target.value.toLowerCase();
  const found = layers.filter((index) => {
    const { name, type, backend, origins } = boxes[index];
    const fits = [name, type, backend, ...origins].some((text) => text.toLowerCase().includes(wanted));
    rows.get(index).hidden = !fits;
    groups[index].classList.toggle("dimmed", !fits);
    return fits;
  });
  showTab("layers");
  if (wanted && found.length) select(found[0]);
});

// Memory: each step is as wide as its time where times are known, and all are alike otherwise.

const stepOf = new Map(steps.map((step, position) => [step.box, position]));
const edges = [0];
const marker = shape("line", { y1: 0, y2: 100 });

function drawMemory() {
  const counts = new Map();
  for (const { box } of steps) counts.set(box, (counts.get(box) ?? 0) + 1);
  const widths = steps.map(({ box }) => secondsOf(boxes[box]) / counts.get(box));
  const whole = sum(widths);
  for (const width of widths) edges.push(edges.at(-1) + 1000 * (whole ? width / whole : 1 / steps.length));
  const peak = most(steps.map((step) => sum(step.bytes)));
  byId("peak").textContent = size(peak);
  data.backends.forEach(([id, colour], backend) => {
    let level = "";
    let strip = "";
    steps.forEach((step, position) => {
      const height = (count) => 88 - (86 * sum(step.bytes.slice(0, count))) / (peak || 1);
      const [left, right] = [edges[position], edges[position + 1]];
      level += `M${left} ${height(backend)}V${height(backend + 1)}H${right}V${height(backend)}Z`;
      if (boxes[step.box].backend === id) strip += `M${left} 92H${right}V100H${left}Z`;
    });
    byId("memory").append(
      shape("path", { class: "level", d: level, fill: colour }),
      shape("path", { d: strip, fill: colour }),
    );
  });
  byId("memory").append(marker);
}

function stepAt(event) {
  const { left, width } = byId("memory").getBoundingClientRect();
  const x = (1000 * (event.clientX - left)) / width;
  return Math.min(Math.max(edges.findLastIndex((edge) => edge <= x), 0), steps.length - 1);
}

function read(position) {
  const step = steps[position];
  if (!step) return;
  const x = (edges[position] + edges[position + 1]) / 2;
  fill(marker, { x1: x, x2: x }, []);
  byId("reading").textContent = `${size(sum(step.bytes))} of tensors are live at ${boxes[step.box].name}`;
}

byId("memory").addEventListener("mousemove", (event) => read(stepAt(event)));
byId("memory").addEventListener("click", (event) => select(steps[stepAt(event)]?.box));

// The chosen layer

function describe(box) {
  const lines = (items) => items.map((item) => element("div", {}, ...[item].flat()));
  const share = totalTime ? ` (${((100 * secondsOf(box)) / totalTime).toFixed(1)}% of all)` : "";
  const parameters = Object.entries(box.parameters).map(([name, value]) => `${name} = ${value}`);
  const facts = [
    ["type", [box.backend ? [`${box.type} on `, chip(box.backend)] : box.type]],
    ["refused by", box.refusals.map(([id, reason]) => [chip(id), ` ${reason}`])],
    ["time", box.time === null ? [] : [duration(box.time) + share]],
    ["error", box.error === null ? [] : [deviation(box.error)]],
    ["verdict", box.fault ? ["at fault"] : []],
    ["fused into", box.fused_into === null ? [] : [boxes[box.fused_into].name]],
    ["inputs", box.inputs],
    ["outputs", box.outputs],
    ["parameters", parameters.length ? [parameters.join(", ")] : []],
    ["file nodes", box.origins.length ? [box.origins.join(", ")] : []],
  ];
  const table = element("table", {});
  for (const [title, items] of facts.filter(([, items]) => items.length)) {
    table.append(element("tr", {}, element("th", {}, title), element("td", { class: "wraps" }, ...lines(items))));
  }
  byId("details").replaceChildren(element("h2", {}, box.name), table);
}

function select(index, { pan = true } = {}) {
  const box = boxes[index];
  if (!box) return;
  for (const node of document.querySelectorAll(".chosen")) node.classList.remove("chosen");
  for (const node of [groups[index], rows.get(index), ...arrowsOf[index]]) node?.classList.add("chosen");
  rows.get(index)?.scrollIntoView({ block: "nearest" });
  if (pan) centreOn(centres[index]);
  describe(box);
  read(stepOf.get(box.fused_into ?? index));
}

const groups = drawGraph();
const rows = drawTable();
drawMemory();
zoom(Math.min(Math.max(viewport.clientWidth / data.canvas[0], 0.9), 1));
byId("total").textContent = duration(totalTime);
byId("total").parentElement.hidden = !totalTime;
select(layers.find((index) => boxes[index].fault) ?? layers[0] ?? 0);
