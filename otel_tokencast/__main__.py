from otel_tokencast.cli import main

main(prog_name="otel-tokencast")
