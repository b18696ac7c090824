"""Stand-ins for hardware libraries. They import nothing from the rest of the package."""
