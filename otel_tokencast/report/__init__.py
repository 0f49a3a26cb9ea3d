"""The HTML report. Every total is worked out here, and the scripts in assets/ draw them."""
