"""The files of a home: session logs, facts, skills and the process log."""
