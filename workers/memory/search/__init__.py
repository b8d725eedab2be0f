"""Finding messages: by their words, dates and speakers, and by meaning."""
