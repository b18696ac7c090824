"""The timing model: lower → hoist → unroll → cost → order → schedule. It needs no values.

docs/npu-timing.md gives its rules, and its errors against published measurements.
"""
