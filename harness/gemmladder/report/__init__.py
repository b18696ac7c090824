"""Charts and tables, made from stored results alone."""
