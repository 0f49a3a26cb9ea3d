"""Token counts and prices."""
