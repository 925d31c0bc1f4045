"""The hot operations: shapes, blocking and splitting over threads.

A kernel takes typed memoryviews of three axes, which its caller has checked, and describes a job
to `run`. Its task does a range of independent items without the GIL. What an item is depends on
the shapes alone, or has no effect on rounding, so the bits are the same at any thread count.
"""
