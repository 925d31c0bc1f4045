"""Parameters, and a `forward` of a few kernel calls each. The tape does the rest.

Every layer takes `lengths=`, for flat (tokens, d) input. Those that treat each position alone
ignore it.
"""
