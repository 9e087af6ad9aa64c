// A line above a table that is wider than the page.
import { element } from "./elements.js";

export function cueScrolling(box) {
  const cue = element("p", { className: "aside scroll-cue" }, "Scroll sideways for more columns →");
  cue.hidden = true;
  box.before(cue);
  new ResizeObserver(() => (cue.hidden = box.scrollWidth <= box.clientWidth + 1)).observe(box);
}
