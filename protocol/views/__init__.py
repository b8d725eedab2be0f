"""What readers derive from session logs, the same for every front end."""
