// The two tables of "Try your own server".
import { element } from "./elements.js";
import { cueScrolling } from "./scroll-cue.js";

const FIGURES = [
  ["Served (requests/s)", "request_throughput", 2],
  ["Output (tokens/s)", "output_throughput", 0],
  ["Median TTFT (ms)", "median_ttft_ms", 1],
  ["p95 TTFT (ms)", "p95_ttft_ms", 1],
  ["Median TPOT (ms)", "median_tpot_ms", 1],
  ["p95 TPOT (ms)", "p95_tpot_ms", 1],
  ["p95 E2EL (ms)", "p95_e2el_ms", 0],
  ["Preemptions", "preemptions", 0],
];

const words = (text, colSpan = 1) => element("td", { className: "words", colSpan }, text);

function figure(value, digits) {
  const style = { minimumFractionDigits: digits, maximumFractionDigits: digits };
  return element("td", {}, value.toLocaleString("en", style));
}

function table(id, headings, rows) {
  const head = element("tr", {}, ...headings.map((text) => element("th", {}, text)));
  const body = element("tbody", {}, ...rows.map((cells) => element("tr", {}, ...cells)));
  const whole = element("table", { id, className: "docutils" }, element("thead", {}, head), body);
  const box = element("div", { className: "table-wrapper" }, whole);
  const withCue = element("div", {}, box);
  cueScrolling(box);
  return withCue;
}

export function pointsTable(points, pace) {
  const load = pace === "rate" ? "Sent (requests/s)" : "Users";
  const rows = points.map(({ level, figures }) => [
    element("td", {}, String(level)),
    ...FIGURES.map(([, key, digits]) => figure(figures[key], digits)),
  ]);
  return table("points", [load, ...FIGURES.map(([heading]) => heading)], rows);
}

export function fitsTable({ fits, tokens }) {
  const requests = `Requests of ${tokens.toLocaleString("en")} tokens`;
  const headings = ["GPU", "Weights (GiB)", "KV cache (GiB)", "KV cache (tokens)", requests];
  const rows = fits.map((fit) => [words(fit.gpu), ...cellsOf(fit)]);
  const about = "Sizes are for each GPU, and requests are those that one engine holds at once.";
  const sizes = table("fits", [...headings, "Notes"], rows);
  return element("div", {}, element("p", {}, about), sizes);
}

function cellsOf(fit) {
  if (fit.refusal) return [words(fit.refusal, 5)];
  const notes = element("details", {}, element("summary", {}, "Read"), fit.notes.join(" "));
  return [
    figure(fit.weights_gib, 1),
    figure(fit.kv_cache_gib, 1),
    figure(fit.kv_cache_tokens, 0),
    figure(fit.requests, 0),
    words(fit.notes.length ? notes : ""),
  ];
}
