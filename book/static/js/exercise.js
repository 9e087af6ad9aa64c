// The cell of an exercise or a task, as an editor that runs and checks it.
import { element } from "./elements.js";
import { call, taskRunner } from "./python.js";

export function enableExercise(cell) {
  const blank = cell.querySelector(".cell_input pre").textContent.trimEnd();
  const task = blank.match(/\bTask\("(.+?)"\)/)?.[1];
  const name = task ?? blank.match(/^check\((\w+)/m)[1];
  const hint = task ? `Task("${name}").hint()` : `check("${name}", hint=True)`;
  const editor = editorOf(name, blank);
  const output = element("pre", { className: "printed", ariaLive: "polite" });

  const run = (source) =>
    runTask(async () => {
      output.replaceChildren();
      const result = await call("exercises.run", { source });
      output.append(result.text || "It ran, and printed nothing.");
      if (result.needs_notebook) {
        const link = document.querySelector("a.notebook").cloneNode(true);
        output.append("\nThis page has no pandas or NumPy. ", link);
      }
    });
  const button = (label, onclick) => element("button", { type: "button", onclick }, label);
  const buttons = element(
    "p",
    {},
    button("Run and check", () => run(editor.value)),
    button("Hint", () => run(hint)),
  );
  editor.addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    event.preventDefault();
    if (event.shiftKey || event.ctrlKey || event.metaKey) run(editor.value);
    else document.execCommand("insertText", false, `\n${nextIndent(editor)}`); // keeps undo
  });
  cell.replaceChildren(editor, buttons, output);
  const runTask = taskRunner(buttons);
}

// What is typed outlasts a reload, unless storage is blocked. An empty editor starts afresh.
function editorOf(name, blank) {
  const key = `tunelab-exercise-${name}`;
  const editor = element("textarea", {
    value: blank,
    ariaLabel: `Your code for ${name}`,
    spellcheck: false,
    autocapitalize: "off",
  });
  const resize = () => (editor.rows = editor.value.split("\n").length + 2); // some lines wrap
  editor.addEventListener("input", resize);
  try {
    editor.value = localStorage.getItem(key) || blank;
    editor.addEventListener("input", () => localStorage.setItem(key, editor.value));
  } catch {}
  resize();
  return editor;
}

function nextIndent(editor) {
  const line = editor.value.slice(0, editor.selectionStart).split("\n").at(-1);
  return line.match(/^ */)[0] + (line.trimEnd().endsWith(":") ? "    " : "");
}
