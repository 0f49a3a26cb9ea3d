import json

from click.testing import CliRunner

from otel_tokencast.cli import main
from otel_tokencast.files import read_traces
from tests.support.playback import Playback
from tests.support.tracing import ours


def test_probe_agrees_with_the_live_processor_on_every_run(shared):
    paths = sorted(str(path) for path in (shared / "corpus").glob("*.gz"))
    lines = CliRunner().invoke(main, ["probe", "--json", *paths]).stdout.splitlines()
    playback, live = Playback(), []
    for spans in read_traces(paths):
        playback.play(spans)
        live.append(playback.final)
        playback.exporter.clear()

    assert len(live) == 4747
    assert [ours(json.loads(line)) for line in lines] == live
