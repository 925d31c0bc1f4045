"""Parameters, and a `forward` and `backward` of a few kernel calls each.

Every layer takes `lengths=`, for packed input. Those that treat each position alone ignore it.
"""
