"""The Python interface. What `hemdag_dist.__all__` does not list is private."""
