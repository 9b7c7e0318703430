"""Flat learners."""
