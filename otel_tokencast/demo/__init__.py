"""The demo: scripted agents, the real SDK and exporter, and a loopback receiver."""
