import json

import pytest

from fakekfd.cli.main import main


@pytest.fixture
def fuzz(tmp_path, monkeypatch, capsys):
    """`fuzz(*options, "--", *command)` searches in a scratch folder, and returns what `--json` prints."""
    monkeypatch.chdir(tmp_path)

    def run(*words):
        status = main(["fuzz", "--json", *map(str, words)])
        out, err = capsys.readouterr()
        assert status != 2, err
        result = json.loads(out)
        assert status == bool(result["failures"])
        return result | {"notes": err}

    return run
