"""What each release stored must open whole. `make.py` adds a release."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.app.backends import Backend
from tests.app.running import Server


def known(now, before):
    """Less the fields that were added since."""
    return {key: known(now[key], before[key]) for key in before} if isinstance(before, dict) else now


@pytest.mark.parametrize("release", sorted(Path(__file__).parent.glob("*.zip")), ids=lambda path: path.stem)
def test_a_data_folder_opens_answers_as_before_and_goes_on_with_its_jobs(release, tmp_path):
    shutil.unpack_archive(release, tmp_path)
    said = json.loads((tmp_path / "said.json").read_text())
    with Server(Backend(tmp_path)) as server:
        for page, before in said["pages"].items():
            assert known(server.client.get(page).json(), before) == before
        for name, before in said["answers"].items():
            now = server.client.post(f"/v1/policies/{name}@live/control", json=said["query"]).json()
            assert now["status"] == before["status"]
            for part in ("u", "value"):
                assert np.array(now[part]) == pytest.approx(np.array(before[part]), rel=1e-6)
        cut_off, queued = (job.rpartition("/")[2] for job in said["unfinished"])
        assert server.training(cut_off)["progress"]["metrics"]["step"] > said["step"]
        server.client.post(f"/v1/jobs/{cut_off}/cancel")
        assert server.finished(queued)["policy"]["version"] == 1
