"""Stands in for the `vllm` executable: its log lines, its processes, and ways to fail.

STUB_MODE picks a fault. Each start appends its pids, arguments and variables to STUB_RECORD.
"""

import json
import os
import subprocess
import sys
import time
import zlib
from pathlib import Path

VERSION = os.environ.get("STUB_VERSION", "0.9.2")
MODE = os.environ.get("STUB_MODE", "")
REFUSES_TO_RENDER = VERSION == "0.36.0" and "--enable-scale-out" not in sys.argv
STUBBORN = (
    "import signal,time; signal.signal(15, signal.SIG_IGN); print(flush=True); time.sleep(600)"
)
TOO_LONG = {
    "v0_too_long": "ValueError: The model's max seq len (8192) is larger than the maximum number "
    "of tokens that can be stored in KV cache (3664).",
    "v1_too_long": "ValueError: To serve at least one request with the models's max seq len "
    "(8192), (1.00 GiB KV cache is needed, which is larger than the available KV cache memory "
    "(0.45 GiB). Based on the available memory, the estimated maximum model length is 3664.",
}


def value(flag, default):
    return sys.argv[sys.argv.index(flag) + 1] if flag in sys.argv else default


def switch(name, default):
    return f"--{name}" in sys.argv or (default and f"--no-{name}" not in sys.argv)


def log(text):
    print(f"INFO 12-25 10:00:00 [stub.py:1] {text}", flush=True)


def stand_in():
    """With what a router asks of vLLM, and the counters of offloading. It is slow to import."""
    from aiohttp import web

    from standin import StandIn, words_of

    class Vllm(StandIn):
        is_cold = MODE == "cold_tokenizer"

        async def _route(self, request):
            if request.path == "/health":
                return web.Response()
            if request.path.endswith("/render") and REFUSES_TO_RENDER:
                return web.Response(status=403)
            if request.path == "/tokenize" and self.is_cold:
                self.is_cold = False
                return web.Response(status=503)
            if request.path == "/tokenize" and MODE != "no_tokenize":
                words = " ".join(map(words_of, (await request.json())["messages"])).split()
                tokens = [zlib.crc32(word.encode()) % 30_000 for word in words]
                return web.json_response({"tokens": tokens, "count": len(tokens)})
            return await super()._route(request)

        def _metrics_page(self):
            page, lacked = super()._metrics_page(), self._queries - self._hits
            if "--kv-offloading-size" in sys.argv:
                page += f"vllm:external_prefix_cache_queries_total {lacked}\n"
                page += f"vllm:external_prefix_cache_hits_total {lacked / 4}\n"
                page += f"vllm:kv_offload_load_bytes_total {lacked * 30_000}\n"
                page += f"vllm:kv_offload_load_time_total {lacked / 1e6}\n"
            return page

    return Vllm


def serve():
    code = STUBBORN if MODE == "stubborn" else "import time; print(flush=True); time.sleep(600)"
    worker = subprocess.Popen([sys.executable, "-S", "-c", code], stdout=subprocess.PIPE)
    worker.stdout.readline()
    start = {"pids": [os.getpid(), worker.pid], "argv": sys.argv[1:], "group": os.getpgrp()}
    start["use_v1"] = os.environ.get("VLLM_USE_V1")
    with Path(os.environ["STUB_RECORD"]).open("a") as record:
        print(json.dumps(start), file=record)
    if MODE in TOO_LONG:
        sys.exit(f"{TOO_LONG[MODE]}\nRuntimeError: Engine core initialization failed.")
    time.sleep(float(os.environ.get("STUB_START_S", 0)))
    if MODE == "slow":
        time.sleep(600)
    if MODE == "chatty":
        print("x" * 2**20, flush=True)
    v1 = start["use_v1"] != "0" and MODE != "falls_back"
    chunked = switch("enable-chunked-prefill", v1) or MODE == "forces_chunking"
    if chunked:
        budget = value("--max-num-batched-tokens", 2048)
        log(f"Chunked prefill is enabled with max_num_batched_tokens={budget}.")
    log(
        f"Initializing a V{int(v1)} LLM engine (v{VERSION}) with config: model='{sys.argv[2]}', "
        f"dtype=torch.{value('--dtype', 'bfloat16')}, "
        f"max_seq_len={value('--max-model-len', 4096)}, "
        f"tensor_parallel_size={value('--tensor-parallel-size', 1)}, "
        f"enable_prefix_caching={switch('enable-prefix-caching', v1)}, "
        f"chunked_prefill_enabled={chunked}"
    )
    log("GPU KV cache size: 10,000 tokens")
    stand_in()(
        model="someone-else" if MODE == "other_model" else sys.argv[2],
        port=int(value("--port", 0)),
        first_s=float(os.environ.get("STUB_FIRST_S", 0)),
        tokens_per_chunk=int(os.environ.get("STUB_TOKENS_PER_CHUNK", 1)),
        fault="http" if MODE == "failing" else None,
    )
    time.sleep(600)


if __name__ == "__main__":
    print(VERSION) if sys.argv[1] == "--version" else serve()
