"""Installing, starting and stopping real vLLM."""
