"""A checkpoint that `backfill` left with an open window goes on in this version."""

import shutil

import numpy as np
import pytest

from tests.support.core import DAY, HOUR, MARCH
from tests.support.site import Log, Site, query
from tests.support.system import ROOT

QUERIES = [query("1d", 2000)]
LOG = Log.of(np.linspace(MARCH, MARCH + 2 * DAY - 1, 4000))
# The file that the fixture has counted.
EXPORT = {"export": LOG.between(MARCH, MARCH + 36 * HOUR)}


def test_it_knows_its_file_and_the_topic_completes_its_window(tmp_path):
    shutil.copytree(ROOT / "tests/fixtures/backfill-0.3.0", tmp_path / "state")
    site = Site(tmp_path / "state", QUERIES).backfill(EXPORT)

    site.read(LOG.between(MARCH + 36 * HOUR, MARCH + 2 * DAY), finalize=True)

    assert "export has been counted before" in site.notes
    assert (site.users(), site.flags()) == (pytest.approx([2000], rel=0.05), [()])
