// The page's one Python: started on first use, one task at a time, and ended by Stop.
import { element } from "./elements.js";

let worker = null;
let pending = null; // the call that the worker is answering
let busy = false;

function end(reason) {
  worker?.terminate();
  worker = null;
  pending?.reject(new Error(reason));
}

function startWorker() {
  worker = new Worker(new URL("worker.js", import.meta.url), { type: "module" });
  worker.onerror = () => end("Python could not be loaded. Check the connection, and try again.");
  worker.onmessage = ({ data }) => {
    if (data.broken) end(data.error);
    else if ("error" in data) pending.reject(new Error(data.error));
    else pending.resolve(data.result);
  };
}

// `name` is a function of book/in_page, such as "exercises.run".
export function call(name, keywords) {
  if (!worker) startWorker();
  worker.postMessage([name, keywords]);
  return new Promise((resolve, reject) => (pending = { resolve, reject }));
}

// Returns a function that runs a task. Below `place`, it shows a Stop button and then any error.
export function taskRunner(place) {
  const status = element("p", { className: "status", role: "status" });
  const stop = element("button", { type: "button", onclick: () => end("Stopped.") }, "Stop");
  place.after(status);
  return async (task) => {
    if (busy) {
      if (!stop.isConnected) status.replaceChildren("Other code is running. Stop it, or wait.");
      return;
    }
    busy = true;
    status.replaceChildren(worker ? "Running… " : "Loading Python (14 MB, once)… ", stop);
    try {
      await task();
      status.replaceChildren();
    } catch (error) {
      status.replaceChildren(element("span", { className: "failure" }, error.message));
    } finally {
      busy = false;
    }
  };
}
