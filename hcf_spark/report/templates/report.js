
// The report's routing, case page and chart tooltips. The view state is in the URL hash, so that links, Back and
// reloading restore it: `evaluator` and `trait`, `section`, and `LIST.KEY` for the state of each list.
const HIT_RADIUS = 10; // pixels
const $ = (selector) => document.querySelector(selector);
const $$ = (selector) => [...document.querySelectorAll(selector)];
const messages = JSON.parse($("#messages").textContent);
const evaluators = $("#evaluators-list");
const lists = $$("#overview data-list");
const positions = new Map(); // by hash: the scroll offset and the focused element when the reader left it
let route = {};
let reportRoute = {}; // the last route that was not a case page

const parseHash = (hash) => (hash.includes("=") ? Object.fromEntries(new URLSearchParams(hash.slice(1))) : { section: hash.slice(1) });
const getListState = (values, { name }) =>
  Object.fromEntries(Object.entries(values).filter(([key]) => key.startsWith(`${name}.`)).map(([key, value]) => [key.slice(name.length + 1), value]));
const findList = (values) => lists.find((list) => Object.keys(getListState(values, list)).length);

function writeHistory(method, values) {
  try {
    history[method](null, "", location.href.split("#")[0] + buildHash(values));
  } catch {} // a notebook's frame has no URL of its own
}

function collectListStates(except) {
  const entries = lists.filter((list) => list !== except).flatMap(({ name, state }) => Object.entries(state).map(([key, value]) => [`${name}.${key}`, value]));
  return Object.fromEntries(entries);
}

function navigate(next, isReturn = false) {
  writeHistory("pushState", next);
  renderView(next, isReturn);
}

function renderView(next, isReturn) {
  positions.set(buildHash(route), { scroll: scrollY, element: document.activeElement });
  route = next;
  $("#overview").hidden = Boolean(route.evaluator);
  $("#detail").hidden = !route.evaluator;
  $("#tooltip").hidden = true;
  if (route.evaluator) return showEvaluator();
  reportRoute = route;
  for (const list of lists) list.setState(getListState(route, list));
  const position = isReturn && positions.get(buildHash(route));
  if (position) {
    position.element.focus({ preventScroll: true });
    return scrollTo(0, position.scroll);
  }
  const target = document.getElementById(route.section) ?? findList(route);
  if (!target) return;
  target.tabIndex = -1;
  target.focus({ preventScroll: true });
  target.scrollIntoView();
}

// The case page

function formatVerdict(row) {
  const formatField = (key) => evaluators.formatField(row, key);
  const values = {
    treated: messages.treated,
    peers: messages.peers[row.zero],
    caveat: messages.clearedCaveats[row.zero],
    status: messages.statuses[row.status] ?? row.status,
    interval: `${formatField("ci_low")} to ${formatField("ci_high")}`,
  };
  return messages.verdicts[row.verdict].replace(/\{(\w+)\}/g, (_, name) => values[name] ?? formatField(name));
}

function showDecomposition(row) {
  const raw = row.theta + row.shared_gap;
  const starts = { naive_theta: 0, item_gap: raw + row.taste_gap, taste_gap: raw, shared_gap: row.theta, theta: 0 };
  const track = createScale([...Object.values(starts), row.naive_theta, row.ci_low, row.ci_high]);
  for (const tableRow of $$("#decomposition tr")) {
    const { component } = tableRow.dataset;
    const interval = component === "theta" ? [["whisker", row.ci_low, row.ci_high]] : [];
    tableRow.hidden = ["taste_gap", "shared_gap"].includes(component) && !row[component];
    tableRow.cells[1].textContent = evaluators.formatField(row, component);
    tableRow.cells[2].replaceChildren(track(["bar", starts[component], starts[component] + row[component]], ...interval));
  }
  $("#taste").hidden = !row.mostly_taste;
}

function showEvaluator() {
  const row = evaluators.rows.find(({ evaluator, trait }) => evaluator === route.evaluator && trait === (route.trait ?? trait));
  $("#name").textContent = route.evaluator;
  $("#trait").textContent = ` · ${row?.trait ?? ""}`;
  $("#verdict").textContent = row ? formatVerdict(row) : "This report does not list them.";
  $("#case").textContent = row?.case;
  $("#detail").classList.toggle("flagged", Boolean(row?.flagged));
  $("#detail .flow").hidden = !row || Boolean(row.absent);
  scrollTo(0, 0);
  $("#name").focus({ preventScroll: true });
  if (!row) return;
  $("#decomposition").hidden = row.item_gap == null;
  if (row.item_gap != null) showDecomposition(row);
  const template = $(`#evidence-${row.index}`);
  $("#evidence-sections").replaceChildren(template?.content.cloneNode(true) ?? "");
  $("#no-ratings").hidden = row.status !== "tested" || Boolean(template?.hasAttribute("data-ratings"));
  $("#limitations").hidden = row.status !== "tested";
  $("#limitations p").textContent = messages.limitations[row.zero];
  for (const tableRow of $$("#statistics tr")) {
    const value = evaluators.formatField(row, tableRow.dataset.key);
    tableRow.hidden = value === null;
    tableRow.cells[1].textContent = value;
  }
}

// Charts. One path draws a whole layer of markers, so hit testing uses the coordinates in its `d`.

function listMarkers(path) {
  const indices = path.dataset.indices.split(" ");
  const points = [...path.getAttribute("d").matchAll(/M(\S+) (-?\d+)/g)];
  return points.map(([, x, y], index) => ({ x, y, row: evaluators.rows[indices[index]] })).filter(({ row }) => row);
}

function findNearestRow(event, markers) {
  const { a: scale, e: left, f: top } = event.currentTarget.getScreenCTM();
  let [nearest, minDistance] = [null, HIT_RADIUS];
  for (const { x, y, row } of markers) {
    const distance = Math.hypot(left + scale * x - event.clientX, top + scale * y - event.clientY);
    if (distance <= minDistance) [nearest, minDistance] = [row, distance];
  }
  return nearest;
}

function showTooltip(event, row) {
  const tooltip = Object.assign($("#tooltip"), { hidden: !row });
  event.currentTarget.style.cursor = row ? "pointer" : "";
  if (!row) return;
  const [theta, naive] = ["theta", "naive_theta"].map((key) => evaluators.formatField(row, key) ?? "–");
  tooltip.textContent = `${row.evaluator}\nbias ${theta}, naive gap ${naive}`;
  tooltip.style.left = `${Math.min(event.clientX + 12, innerWidth - tooltip.offsetWidth - 20)}px`;
  tooltip.style.top = `${event.clientY + 14}px`;
}

for (const chart of $$("#evidence .chart > svg")) {
  const markers = [...chart.querySelectorAll("[data-indices]")].flatMap(listMarkers);
  chart.addEventListener("mousemove", (event) => showTooltip(event, findNearestRow(event, markers)));
  chart.addEventListener("mouseleave", (event) => showTooltip(event, null));
  chart.addEventListener("click", (event) => {
    const row = findNearestRow(event, markers);
    if (row) navigate(LINKS.evaluator(row));
  });
}

document.addEventListener("click", (event) => {
  const link = event.target.closest("a") ?? event.target.closest("tbody tr")?.querySelector("a");
  if (!link || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  link.focus({ preventScroll: true });
  const next = parseHash(link.getAttribute("href"));
  const list = findList(next);
  navigate(next.evaluator ? next : { ...collectListStates(list), section: list?.id, ...next });
});
$("#overview").addEventListener("statechange", ({ target }) => {
  route = reportRoute = { ...collectListStates(), section: target.id };
  writeHistory("replaceState", route);
});
$("#back").addEventListener("click", () => navigate(reportRoute, true));
$("#print").addEventListener("click", () => print());
addEventListener("keydown", ({ key, target }) => key === "Escape" && route.evaluator && !target.value && navigate(reportRoute, true));
addEventListener("popstate", () => renderView(parseHash(location.hash), true));
history.scrollRestoration = "manual";
renderView(parseHash(location.hash), false);
