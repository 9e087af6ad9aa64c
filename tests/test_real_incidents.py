"""`diagnose` on real servers of vLLM 0.36.0, whose faults are known: see data/incidents."""

import pytest

from tunelab import incident
from tunelab.triage.examination import examine
from tunelab.triage.identity import Given
from tunelab.triage.sources import read_sources


def examined(name, gpu=None):
    found = incident(name)
    return examine(read_sources([str(found.log), str(found.metrics)], 0), Given(gpu=gpu))


@pytest.mark.parametrize("gpu", [None, "h100"])
@pytest.mark.parametrize(
    ("name", "causes"),
    [("full-cache", ["kv_cache"]), ("stutter", ["long_prefills"]), ("stutter-mended", [])],
)
def test_the_log_and_one_scrape_name_the_true_cause_and_no_other(name, causes, gpu):
    found = examined(name, gpu)
    assert [finding.cause for finding in found.findings] == causes
    assert any("since the server started" in note for note in found.notes)


def test_a_flag_that_another_overrides_gets_no_prediction():
    (finding,) = examined("full-cache", "h100").findings
    changes = [text.partition(":")[0] for text in finding.predictions]
    assert "Simulated, with --kv-cache-dtype fp8" in changes
    assert "Simulated, without --gpu-memory-utilization" not in changes
