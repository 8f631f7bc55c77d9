"""Where bytes come from and go to: sources, outputs, tables and resume state."""
