"""An executor for vLLM 0.36.0 that runs no model. stream_interval.py has vLLM import it.

Each step takes a fixed time, and gives every request a random token. So the API process, which is
vLLM's own, has its usual work to do, on a machine with no GPU.
"""

import random
import time
from concurrent.futures import Future
from typing import Any

from vllm.v1.executor.abstract import Executor
from vllm.v1.outputs import ModelRunnerOutput

STEP_S = 0.02
_TOKENS = range(1000, 30000)  # clear of the special ones
_ANSWERS = {  # of a worker with no KV cache
    "get_supported_tasks": [("generate",)],
    "get_kv_cache_layer_configs": [{}],
    "get_supported_kv_cache_layouts": [["LBNHC"]],
    "compile_or_warm_up_model": [],
}


class ModellessExecutor(Executor):  # type: ignore[misc]
    def _init_executor(self) -> None:
        pass

    def check_health(self) -> None:
        pass

    def collective_rpc(self, method: Any, *_: Any, **__: Any) -> Any:
        return _ANSWERS.get(method, [None])

    def execute_model(self, scheduler_output: Any, non_block: bool = False) -> Any:
        requests = list(scheduler_output.num_scheduled_tokens)
        tokens = [[random.choice(_TOKENS)] for _ in requests]
        time.sleep(STEP_S)
        done: Future[Any] = Future()
        done.set_result(ModelRunnerOutput(requests, tokens))
        return done
