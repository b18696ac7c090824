"""For course staff: the assignment file, the students' starter, and grading."""
