"""systemd user units for a home: the stack, and a timer that backs it up."""

from .units import Target, backup_units, label_of, stack_unit, unit_folder

__all__ = ["Target", "backup_units", "label_of", "stack_unit", "unit_folder"]
