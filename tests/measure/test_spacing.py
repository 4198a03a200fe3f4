"""A small kernel stands between the timed calls, and its own time is taken off."""

import pytest
import torch

import faulty
import gemmbench
from gemmbench import Problem, Settings
from gemmbench.measure.hardware import HEAD_START, occupy_gpu
from gemmbench.measure.spacer import KERNEL
from gemmbench.measure.timers import device_activity, make_timer
from helpers import edit_json, measure, store_run


def test_a_stored_run_without_the_setting_had_none_and_is_not_compared_without_a_word(tmp_path):
    old, new = (store_run(tmp_path / name, {Problem(8, 8, 8): {"torch": 5}}) for name in ("old", "new"))
    edit_json(old.path / "run.json", lambda manifest: manifest["settings"].pop("spacing"))
    assert gemmbench.load_run(old.path).manifest["settings"]["spacing"] == "none"
    with pytest.raises(gemmbench.InputError, match="spacing"):
        gemmbench.diff(old.path, new.path)


@pytest.mark.gpu
@pytest.mark.parametrize("timer", ["graph", "kernel"])
def test_each_call_has_a_spacer_before_it_and_no_time_is_negative(gpu, timer):
    value, addresses = torch.zeros(1, device="cuda"), set()

    def batch(*before_each):
        for _ in range(32):
            for step in before_each:
                step()
            addresses.add(value.cos().data_ptr())

    value.cos()
    made = make_timer(Settings(timer=timer), gpu, batch, 32)
    assert [KERNEL in name for name, _ in device_activity(made.launch)] == [True, False] * 32
    assert len(addresses) >= 16  # the temporary moves
    occupy_gpu(HEAD_START)
    assert made.seconds() > 0


@pytest.mark.gpu
def test_only_a_loop_without_spacers_is_flagged_for_overlap(hopper):
    problem = Problem(8, 1024, 1024)
    for spacing, flagged in (("kernel", False), ("none", True)):
        plain, dependent = measure(hopper, problem, faulty.Honest, "triton", spacing=spacing)
        assert ("overlap" in plain.flags, "overlap" in dependent.flags) == (False, flagged)
