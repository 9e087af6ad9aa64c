// Python, off the main thread. Each message is a call for book/in_page/calls.py.
import { loadPyodide } from "../pyodide/pyodide.mjs";

const PROGRESS = "/progress";

async function start() {
  const [python, bundle] = await Promise.all([
    loadPyodide({ env: { TUNELAB_PROGRESS: PROGRESS, HF_HUB_OFFLINE: "1" } }),
    fetch("../python.zip").then((reply) => reply.arrayBuffer()),
  ]);
  python.unpackArchive(bundle, "zip");
  python.FS.mkdir(PROGRESS);
  python.FS.mount(python.FS.filesystems.IDBFS, {}, PROGRESS);
  return { files: python.FS, answer: python.pyimport("in_page.calls").answer };
}

const started = start();

// A mission's progress is in the browser's database, which another tab may have changed.
// Where storage is blocked, it lasts as long as this worker does.
const copyProgress = (files, inwards) =>
  new Promise((done) => files.syncfs(inwards, done)).catch(() => {});

onmessage = async ({ data: call }) => {
  try {
    const { files, answer } = await started;
    const saves = call[0].startsWith("missions.");
    if (saves) await copyProgress(files, true);
    const reply = JSON.parse(answer(JSON.stringify(call)));
    if (saves) await copyProgress(files, false);
    postMessage(reply);
  } catch (error) {
    const reason = String(error.message ?? error).trim().split("\n").at(-1);
    postMessage({ error: `Python failed: ${reason}`, broken: true });
  }
};
