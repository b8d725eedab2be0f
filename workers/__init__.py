"""The four workers, and the small runtime that they share. No worker imports another."""
