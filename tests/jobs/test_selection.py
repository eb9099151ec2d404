"""Which of the shipped methods a search may choose between."""

import pytest

from riskfit.errors import InputError
from riskfit.jobs import planning
from riskfit.jobs.command import Command
from riskfit.jobs.search import Search


def search(*words):
    with Command(["-m", "hydra/sweeper=optuna", "optimized_metric=tuning_width", *words]) as command:
        config = command.compose()
        return Search(
            config, command.space(config), lambda own, n: planning.plan(command, config, own, n, str)
        )


@pytest.mark.parametrize("methods", ["crc,ta_crc", "cp,ct"])
def test_a_method_that_trains_on_the_calibration_rows_is_no_rival_of_one_that_does_not(methods):
    with pytest.raises(InputError, match=r"cannot vary method\.calibrator"):
        search(f"method={methods}")


@pytest.mark.parametrize("methods", ["cp,cqr", "certified,certified_ta"])
def test_methods_that_keep_the_same_rows_unseen_are_rivals(methods):
    assert [each.choices["method"] for each in search(f"method={methods}").examples] == methods.split(",")
