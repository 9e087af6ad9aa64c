// A what-if's sliders, which choose among the figures that book/what_ifs.py drew.
import { element } from "./elements.js";

export async function enableWhatIf(cell) {
  const lesson = location.pathname.split("/").at(-1).replace(/\.html$/, "");
  const number = cell.className.match(/tag_what-if-(\d+)/)[1];
  const folder = new URL(`../what-ifs/${lesson}-${number}/`, import.meta.url);
  const reply = await fetch(new URL("grid.json", folder));
  if (!reply.ok) return; // the saved figure stays, with its line about running the cell
  const grid = await reply.json();

  const figure = element("div", { className: "figure" });
  const sliders = grid.sliders.map(sliderOf);
  let moved = []; // those away from their start, the earliest first

  function show() {
    sliders.forEach((slider) => slider.relabel());
    const { file, alt, refusal } = grid.figures[sliders.map(({ input }) => input.value).join("-")];
    figure.style.minHeight = `${figure.firstChild?.offsetHeight || figure.offsetHeight}px`;
    if (refusal) return figure.replaceChildren(element("p", { className: "failure" }, refusal));
    // A new element, so that a slow network never leaves the old figure under new settings.
    figure.replaceChildren(element("img", { src: new URL(file, folder), alt }));
  }

  for (const slider of sliders) {
    slider.input.oninput = () => {
      moved = [...moved.filter((other) => other !== slider), slider];
      moved = moved.filter(({ input, start }) => input.valueAsNumber !== start);
      if (moved.length > grid.most_moved) {
        const earliest = moved.shift();
        earliest.input.value = earliest.start;
      }
      show();
    };
  }
  const limit =
    `Here, ${grid.most_moved} of the sliders can be moved at once: one more puts the earliest ` +
    "back. The notebook has every combination.";
  const controls = sliders.map(({ label }) => label);
  if (grid.most_moved < sliders.length) controls.push(element("p", { className: "aside" }, limit));
  cell.querySelector(".cell_output").replaceChildren(...controls, figure);
  show();
}

function sliderOf({ name, stops, start }) {
  const input = element("input", { type: "range", max: stops.length - 1, ariaLabel: name });
  input.value = start;
  const readout = element("output");
  const label = element("label", { className: "slider" }, element("span", {}, name), input, readout);
  const relabel = () => (readout.value = input.ariaValueText = stops[input.value]);
  return { input, start, label, relabel };
}
