"""Layers wired into networks."""
