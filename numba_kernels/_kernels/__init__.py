"""The compiled loops. They check nothing: their callers in `_api` prove every access."""
