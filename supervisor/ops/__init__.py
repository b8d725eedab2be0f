"""What acts on a whole home: starting and stopping it, backups, imports, checks and trials."""
