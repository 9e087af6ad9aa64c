"""An error's words, for a reader who has only the page."""

from tunelab.errors import TunelabError


def explained(error: TunelabError) -> str:
    if "HF_HUB_OFFLINE" in str(error):  # which static/js/worker.js sets
        return (
            "That needs a config.json from the Hugging Face Hub, and this page fetches nothing. "
            "`tunelab predict` can."
        )
    return str(error)
