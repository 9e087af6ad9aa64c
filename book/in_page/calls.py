"""The worker's way in: JSON that names a function, and JSON with its result or its error."""

import json
from importlib import import_module

from in_page.refusals import explained
from tunelab.errors import TunelabError


def answer(call: str) -> str:
    name, arguments = json.loads(call)
    module, function = name.split(".")
    try:
        result = getattr(import_module(f"in_page.{module}"), function)(**arguments)
    except TunelabError as error:
        return json.dumps({"error": explained(error)})
    except ModuleNotFoundError as error:
        if error.name != "yaml":
            raise
        return json.dumps({"error": "This page cannot read a --config file. Write out its flags."})
    return json.dumps({"result": result})
