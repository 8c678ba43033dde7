import os

from deepcoder.tasks.execution import _start_the_clock


def interrupt(work, began, last_checkpoint):
    (work / "checkpoint").touch()
    os.utime(work / "clock.json", (began, began))
    os.utime(work / "checkpoint", (last_checkpoint, last_checkpoint))


def test_a_resumed_stage_counts_its_earlier_work_and_not_the_pauses(tmp_path):
    assert _start_the_clock(tmp_path) == 0
    interrupt(tmp_path, began=1000, last_checkpoint=1060)
    assert _start_the_clock(tmp_path) == 60
    interrupt(tmp_path, began=5000, last_checkpoint=5030)
    assert _start_the_clock(tmp_path) == 90
    interrupt(tmp_path, began=9000, last_checkpoint=5030)  # this attempt saved nothing
    assert _start_the_clock(tmp_path) == 90
