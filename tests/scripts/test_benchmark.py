import pytest

pytestmark = pytest.mark.once


@pytest.mark.parametrize("case", ["input_pipeline", "head_training", "stock_head_training"])
def test_a_case_marks_its_start_and_each_round(case, script, tmp_path, monkeypatch):
    workload = script("speed.workload")
    monkeypatch.setattr(workload, "HEAD_STEPS", 2)
    work = workload.Workload(str(tmp_path), 2, 2, 2, 1, input_steps=1, extracted=2, files=36)
    work.write_images()
    marks = getattr(script("speed.ours"), case)(work)
    assert len(marks) == 4 and marks == sorted(marks)
