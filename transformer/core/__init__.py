"""Module and Parameter, and how they are saved."""
