"""The messages on the wire, grouped by who answers them, with the parts that they share."""
