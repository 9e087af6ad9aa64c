// The forms of "Play a mission". Each button is a method of `Mission`.
import { element, fill, valuesOf } from "./elements.js";
import { call, taskRunner } from "./python.js";
import { cueScrolling } from "./scroll-cue.js";

const QUESTIONS = {
  submit: "Hand in what the form holds? A mission is graded once.",
  restart: "Forget this seed's hints, tries and answer?",
};

// A page of plain text. On a phone its prose is wrapped again, and only its tables scroll.
function show(place, text) {
  const blocks = text.split("\n\n").map((block) => {
    if (/\S {3}|^SIMULATED/m.test(block)) return element("div", { className: "columns" }, block);
    return element("div", {}, block.replace(/(?<=.{70})\n(?!- ) */g, " "));
  });
  place.replaceChildren(...blocks);
  place.querySelectorAll(".columns").forEach(cueScrolling);
}

export function enableMissions(choice) {
  const [board, brief, moves, shown] = ["mission", "brief", "moves", "shown"].map((id) =>
    document.getElementById(id),
  );
  const [runOpening, runMove] = [taskRunner(choice), taskRunner(moves)];
  let mission; // its name and seed

  choice.hidden = false;
  choice.onsubmit = () =>
    runOpening(async () => {
      board.hidden = true;
      mission = valuesOf(choice);
      const { text, form } = await call("missions.brief", mission);
      show(brief, text);
      shown.textContent = "";
      fill(moves, { ...form, number: 0 });
      for (const name of ["connections", "prompt"]) {
        moves.elements[name].closest("label").hidden = !form[name];
      }
      board.hidden = false;
    });

  for (const button of moves.querySelectorAll("button")) {
    const method = button.value;
    button.onclick = () => {
      if (method in QUESTIONS && !confirm(QUESTIONS[method])) return;
      runMove(async () => {
        try {
          const form = valuesOf(moves);
          show(shown, await call("missions.move", { ...mission, method, form }));
        } catch (error) {
          shown.textContent = ""; // or the last move's answer would pass for this one's
          throw error;
        }
        show(brief, (await call("missions.brief", mission)).text);
        shown.scrollIntoView({ block: "nearest" });
      });
    };
  }
}
