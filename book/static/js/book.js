// Brings to life whatever the page holds. Python is loaded only when something asks for it.
import { enableExercise } from "./exercise.js";
import { enableMissions } from "./missions.js";
import { enablePredictions } from "./predictions.js";
import { cueScrolling } from "./scroll-cue.js";
import { enableWhatIf } from "./what-if.js";

const all = (selector) => document.querySelectorAll(selector);

all(".needs-scripts").forEach((notice) => notice.remove());
all(".cell.tag_exercise").forEach(enableExercise);
all(".cell[class*='tag_what-if-']").forEach(enableWhatIf);
all("form#server").forEach(enablePredictions);
all("form#choice").forEach(enableMissions);
all(".table-wrapper, .cell_output .text_html").forEach(cueScrolling);
addEventListener("beforeprint", () => all("details.answer").forEach((fold) => (fold.open = true)));
