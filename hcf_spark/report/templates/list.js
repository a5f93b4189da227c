"use strict";
// <data-list>: a table with a count, search, filters, sorting and paging, from the JSON of lists.py.
// Ids and labels are users' text: they reach the page through textContent alone.
const MAX_PAGE_SIZE = 5000;
const PAGE_SIZE = 15;

const UNDECOMPOSED = { ø: "o", ł: "l", đ: "d", ð: "d", ß: "ss", æ: "ae", œ: "oe", ı: "i" };
const normalizeText = (text) =>
  text.toLowerCase().normalize("NFKD").replace(/\p{M}/gu, "").replace(/[øłđðßæœı]/g, (letter) => UNDECOMPOSED[letter]);
const tokenize = (text) => normalizeText(text).split(/[\s,]+/).filter(Boolean).sort();
const buildHash = (values) => `#${new URLSearchParams(Object.entries(values).filter(([, value]) => value))}`;
const collator = new Intl.Collator("en", { numeric: true });

const createNumberFormat = (decimals, signDisplay) =>
  new Intl.NumberFormat("en", { minimumFractionDigits: decimals, maximumFractionDigits: decimals, signDisplay }).format;
const formatInteger = createNumberFormat(0);
// Each takes a column's decimals and returns its formatter. Any other format is text.
const FORMATS = {
  number: (decimals) => createNumberFormat(decimals),
  signed: (decimals) => createNumberFormat(decimals, "exceptZero"),
  magnitude: (decimals) => FORMATS.signed(decimals), // sorts by absolute value
  interval: (decimals) => FORMATS.number(decimals), // the same, and is drawn from `theta`, `ci_low` and `ci_high`
  integer: () => formatInteger,
  ratio: () => createNumberFormat(2),
  probability: () => (value) => (value < 0.001 ? "<0.001" : value.toFixed(3)),
  percent: () => (share) => (share < 0.01 ? "<1%" : share > 0.99 ? ">99%" : `${Math.round(share * 100)}%`),
};
const LINKS = {
  evaluator: ({ evaluator, trait }) => ({ evaluator, trait }),
  group: ({ group }) => ({ "evaluators.group": group }),
};
const isId = ({ format }) => format === "id" || format in LINKS;
const sortsBySize = ({ format }) => format === "magnitude" || format === "interval";

function createElement(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

// Return a function that draws markers, each [class, from, to], on a scale that spans zero and `values`.
function createScale(values) {
  const low = Math.min(0, ...values);
  const span = Math.max(0, ...values) - low || 1;
  const draw = ([className, from, to = from]) => {
    const style = `left:${((Math.min(from, to) - low) / span) * 100}%;width:${(Math.abs(to - from) / span) * 100}%`;
    return createElement("i", { className, style });
  };
  return (...markers) => createElement("div", { className: "track" }, ...[["zero", 0], ...markers].map(draw));
}

class DataList extends HTMLElement {
  state = {}; // search, show, group, sort ("-key" for descending), page, all

  connectedCallback() {
    const { name, columns, filters, totalCount, printAll } = JSON.parse(this.textContent);
    Object.assign(this, { name, columns, printAll });
    this.rows = columns[0].values.map((_, index) => {
      const decode = ({ key, values, categories }) => [key, categories ? categories[values[index]] : values[index]];
      return { ...Object.fromEntries(columns.map(decode)), index };
    });
    for (const column of columns) column.formatValue = FORMATS[column.format]?.(column.decimals) ?? String;
    this.filters = new Map([["", { label: "All", rows: this.rows.filter((row) => !row.absent), totalCount }]]);
    for (const [key, filter] of Object.entries(filters)) {
      this.filters.set(key, { ...filter, rows: filter.indices.map((index) => this.rows[index]) });
    }
    this.visibleColumns = columns.filter((column) => column.label);
    this.createControls();
    this.render();
  }

  createControls() {
    const createButton = (className, label, getChanges) =>
      createElement("button", { className, onclick: () => this.update(getChanges()) }, label);
    const options = [...this.filters].map(([value, { label, rows, totalCount }]) => {
      const total = totalCount > rows.length ? ` of ${formatInteger(totalCount)}` : "";
      return createElement("option", { value }, `${label} (${formatInteger(rows.length)}${total})`);
    });
    const onInput = (key) => (event) => this.update({ [key]: event.target.value });
    const controls = (this.controls = {
      search: createElement("input", { type: "search", placeholder: "Search", ariaLabel: "Search", oninput: onInput("search") }),
      show: createElement("select", { ariaLabel: "Which rows to show", onchange: onInput("show") }, ...options),
      group: createButton("group", "", () => (controls.search.focus(), { group: null })),
      previous: createButton("previous", "Previous", () => ({ page: Math.max(this.page - 1, 1) })),
      next: createButton("next", "Next", () => ({ page: Math.min(this.page + 1, this.pageCount) })),
      all: createButton("all", "", () => ({ all: this.state.all ? null : 1 })),
    });
    this.headers = this.visibleColumns.map((column) => {
      const { key, label, format } = column;
      const [first, second] = sortsBySize(column) ? [`-${key}`, key] : [key, `-${key}`];
      const button = createButton("", label, () => ({ sort: this.state.sort === first ? second : first }));
      const header = createElement("th", { scope: "col", className: format in FORMATS ? `num ${format}` : "" }, button);
      header.dataset.key = key;
      return header;
    });
    this.status = createElement("p", { className: "range", role: "status" });
    this.body = createElement("tbody");
    const table = createElement("table", {}, createElement("thead", {}, createElement("tr", {}, ...this.headers)), this.body);
    this.replaceChildren(
      createElement("div", { className: "controls screen" }, ...Object.values(controls)),
      this.status,
      createElement("div", { className: "scroll", tabIndex: 0, role: "region", ariaLabel: `List of ${this.name}` }, table),
    );
  }

  // Render only on a change, so that the element that had the focus survives a visit to a case page.
  setState(state) {
    if (buildHash(state) === buildHash(this.state)) return;
    this.state = state;
    this.render();
  }

  update(changes) {
    this.setState({ ...this.state, page: null, ...changes });
    this.dispatchEvent(new Event("statechange", { bubbles: true }));
  }

  formatField(row, key) {
    return row[key] == null ? null : this.columns.find((column) => column.key === key).formatValue(row[key]);
  }

  // A query that names a group lists that group. Otherwise each word must be in one id, and exact matches lead.
  searchRows(rows, query) {
    const words = tokenize(query);
    const isExact = (text) => text != null && tokenize(text).join(" ") === words.join(" ");
    if (!words.length) return rows;
    const keys = this.visibleColumns.filter(isId).map(({ key }) => key);
    const hasWords = (text) => words.every((word) => text.includes(word));
    const matches = rows.filter((row) => keys.some((key) => hasWords(normalizeText(row[key] ?? ""))));
    const exact = matches.filter((row) => keys.some((key) => isExact(row[key])));
    return exact.some((row) => isExact(row.group)) ? exact : [...new Set([...exact, ...matches])];
  }

  sortRows(rows, column, sign) {
    const getValue = (row) => (sortsBySize(column) ? Math.abs(row[column.key]) : row[column.key]);
    const compare = column.format in FORMATS ? (a, b) => a - b : collator.compare;
    const isMissing = (row) => row[column.key] == null;
    return rows.sort((a, b) => isMissing(a) - isMissing(b) || (isMissing(a) ? 0 : sign * compare(getValue(a), getValue(b))));
  }

  createCell(row, column, track) {
    const { key, format } = column;
    let content = this.formatField(row, key) ?? "–";
    if (format === "interval") {
      content = row.ci_low == null ? row.status.replaceAll("_", " ") : track(["whisker", row.ci_low, row.ci_high], ["dot", row.theta]);
    } else if (format in LINKS && row[key]) {
      content = createElement("a", { href: buildHash(LINKS[format](row)) }, content);
    }
    const className = format in FORMATS ? `num ${format}` : `${isId(column) ? "id" : "short"} ${key}`;
    return createElement("td", { className }, content);
  }

  render(isPrinting = false) {
    const { search = "", show, group, sort = "", all } = this.state;
    const filterKey = this.filters.has(show) ? show : "";
    const filter = this.filters.get(filterKey);
    const rows = this.searchRows(filter.rows.filter((row) => !group || row.group === group), search);
    const sortColumn = this.visibleColumns.find(({ key }) => key === sort.replace(/^-/, ""));
    const order = sort.startsWith("-") ? "descending" : "ascending";
    if (sortColumn) this.sortRows(rows, sortColumn, order === "descending" ? -1 : 1);

    const pageSize = isPrinting && this.printAll ? rows.length + 1 : all ? MAX_PAGE_SIZE : PAGE_SIZE;
    this.pageCount = Math.max(Math.ceil(rows.length / pageSize), 1);
    this.page = Math.min(Math.max(Math.trunc(this.state.page) || 1, 1), this.pageCount);
    const first = (this.page - 1) * pageSize;
    const pageRows = rows.slice(first, first + pageSize);
    const track = createScale(pageRows.slice(0, MAX_PAGE_SIZE).flatMap((row) => [row.ci_low ?? 0, row.ci_high ?? 0]));
    this.body.replaceChildren();
    for (const row of pageRows) {
      const cells = this.visibleColumns.map((column) => this.createCell(row, column, track));
      this.body.append(createElement("tr", { className: row.flagged ? "flagged" : "" }, ...cells));
    }
    this.status.textContent = [
      rows.length ? `${formatInteger(first + 1)} to ${formatInteger(first + pageRows.length)} of ${formatInteger(rows.length)}` : "No row matches",
      filterKey && filter.label,
      filter.totalCount > filter.rows.length && `the list is cut to ${formatInteger(filter.rows.length)} of ${formatInteger(filter.totalCount)}`,
      group && `group ${group}`,
      search && `search “${search}”`,
      sortColumn && `sorted by ${sortColumn.label}, ${order}${sortsBySize(sortColumn) ? " in size" : ""}`,
    ].filter(Boolean).join(" · ");

    const { controls } = this;
    controls.search.value = search;
    controls.show.value = filterKey;
    Object.assign(controls.group, { hidden: !group, textContent: `Group ${group} ×` });
    controls.previous.ariaDisabled = this.page === 1; // `disabled` would drop the focus
    controls.next.ariaDisabled = this.page === this.pageCount;
    controls.all.textContent = all ? "Show fewer" : rows.length > MAX_PAGE_SIZE ? `Show ${formatInteger(MAX_PAGE_SIZE)}` : "Show all";
    this.headers.forEach((header, index) => (header.ariaSort = this.visibleColumns[index] === sortColumn ? order : null));
  }
}
customElements.define("data-list", DataList);
for (const type of ["beforeprint", "afterprint"]) {
  addEventListener(type, () => document.querySelectorAll("data-list").forEach((list) => list.printAll && list.render(type === "beforeprint")));
}
