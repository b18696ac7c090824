"""A study is a plan of points to time, and a run through it that can be resumed."""
