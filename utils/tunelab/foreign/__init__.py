"""Other benchmark tools' result files: reading them as runs, and writing ours for them."""
