// One latency against throughput, drawn by Chart.js.
import { element } from "./elements.js";

// The colours and markers of the lessons' figures.
const LINES = [
  { statistic: "median", borderColor: "#0072B2", pointStyle: "circle" },
  { statistic: "p95", borderColor: "#E69F00", pointStyle: "rect" },
];

// Adds a chart to `parent`, and returns a function that draws a list of points on it.
export async function curveChart(parent, latency) {
  await import("../chart.js/chart.umd.min.js");
  const name = latency.toUpperCase();
  const ariaLabel = `Simulated ${name} against throughput. The table below has its figures.`;
  const canvas = element("canvas", { role: "img", ariaLabel });
  parent.append(element("div", {}, canvas));
  const axis = (text) => ({ type: "linear", min: 0, title: { display: true, text } });
  const chart = new Chart(canvas, {
    type: "line",
    options: {
      animation: false,
      maintainAspectRatio: false,
      locale: "en",
      scales: { x: axis("Throughput (output tokens/s)"), y: axis(`${name} (ms)`) },
      plugins: { legend: { labels: { usePointStyle: true } } },
    },
  });
  return (points) => {
    chart.data.datasets = LINES.map(({ statistic, ...look }) => ({
      ...look,
      label: `${statistic} (simulated)`,
      borderDash: [6, 4],
      borderWidth: 2,
      backgroundColor: "white",
      pointRadius: 4,
      data: points.map(({ figures }) => ({
        x: figures.output_throughput,
        y: figures[`${statistic}_${latency}_ms`],
      })),
    }));
    chart.update();
  };
}
