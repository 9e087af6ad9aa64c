// The form of "Try your own server", and the link that restores it.
import { element, fill, valuesOf } from "./elements.js";
import { curveChart } from "./curve-chart.js";
import { fitsTable, pointsTable } from "./prediction-tables.js";
import { call, taskRunner } from "./python.js";

export function enablePredictions(form) {
  const results = document.querySelector("#results");
  const runTask = taskRunner(form);
  const { command, model } = form.elements;
  const simulate = () => runTask(() => showResults(valuesOf(form), results));

  function restore() {
    const saved = new URLSearchParams(location.hash.slice(1));
    if (!saved.has("gpu")) return; // it is a heading's anchor
    fill(form, Object.fromEntries(saved));
    simulate();
  }

  // A command names its own model, until the reader chooses another.
  let hadCommand = false;
  command.onfocus = () => (hadCommand = Boolean(command.value.trim()));
  command.oninput = (event) => {
    if (!hadCommand || event.inputType === "insertFromPaste") model.value = "";
    hadCommand = Boolean(command.value.trim());
  };
  form.onsubmit = simulate;
  form.hidden = false;
  addEventListener("hashchange", restore);
  restore();
}

async function showResults(typed, results) {
  results.replaceChildren();
  history.replaceState(null, "", location.pathname);
  // A link may name a model or a GPU that is in no list, which leaves that field out.
  const form = { model: "", gpu: "", pace: "", ...typed };
  const outline = await call("predictions.outline", { form });
  history.replaceState(null, "", `#${new URLSearchParams(outline.link)}`);

  const curve = element("div");
  results.append(
    element("p", {}, element("a", { href: location.href }, "A link to these results")),
    curve,
    element("h2", {}, "What fits (simulated)"),
    fitsTable(outline),
  );

  const points = [];
  const [origin, table, notes] = ["p", "div", "ul"].map((tag) => element(tag));
  const charts = element("div", { className: "charts" });
  let redraws;
  for (const level of outline.levels) {
    points.push(await call("predictions.point", { form, level }));
    if (!redraws) {
      curve.append(element("h2", {}, "The latency curve (simulated)"), origin, notes, charts, table);
      redraws = [await curveChart(charts, "ttft"), await curveChart(charts, "tpot")];
    }
    redraws.forEach((redraw) => redraw(points));
    const warnings = new Set([...outline.notes, ...points.flatMap((point) => point.notes)]);
    origin.replaceChildren(`[${points[0].origin}]`);
    notes.replaceChildren(...[...warnings].map((warning) => element("li", {}, warning)));
    table.replaceChildren(pointsTable(points, form.pace));
  }
  curve.append(
    element("p", {}, "The last row, from the command line:"),
    element("pre", { className: "printed command" }, points.at(-1).command),
  );
}
