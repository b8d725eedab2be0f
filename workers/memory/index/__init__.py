"""The search index, and what keeps it level with the logs."""
