"""Published claims beside our own numbers. docs/claims.md has the file format and the rule."""
