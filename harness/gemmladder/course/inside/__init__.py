"""The services that grading runs inside its workers."""
