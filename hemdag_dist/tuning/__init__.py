"""Choosing a method and its parameters on rows with truth, and applying the choice."""
