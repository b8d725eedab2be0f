"""The memory worker: facts, and a search index that follows the logs."""
