import math

import pytest

from rotbench.report.names import labels_of
from tests.curves import curve, quarters, run_of

PLAIN = quarters(40, 20, 12, 8)


def sentences(*curves):
    return run_of(*curves).verdict.splitlines()


def three_methods(**costs):
    rows = [("vanilla", PLAIN), ("tta8", quarters(*[36] * 4)), ("steer", quarters(*[35.9] * 4))]
    return [
        curve(method, scores, **{name: values[index] for name, values in costs.items()})
        for index, (method, scores) in enumerate(rows)
    ]


def test_the_loss_the_best_and_the_cheapest_come_first():
    run = run_of(*three_methods(seconds=(0.1, 0.8, 0.2)))
    loss, best, cheapest = run.verdict.splitlines()
    assert loss == (
        "net falls from 40.0 mAP upright to 20.0 averaged over 4 angles, a loss of 50%; "
        "it is worst at -90 degrees, with 8.0."
    )
    assert best.startswith("The best method measured is tta8: 36.0 mAP, 16.0 above vanilla")
    assert cheapest.endswith("is steer: 35.9 mAP at 0.200 s an image against 0.800.")
    assert str(run).startswith(run.verdict)


@pytest.mark.parametrize(
    ("costs", "ending"),
    [
        ({"passes": (1, 8, 2)}, "is steer: 35.9 mAP at 2 passes an image against 8."),
        ({"seconds": (0.1, 0.2, 0.8)}, "from steer, but nothing that close is cheaper."),
        ({}, "from steer; without timings, the cheapest is unknown."),
    ],
)
def test_the_cheapest_follows_what_was_measured(costs, ending):
    assert sentences(*three_methods(**costs))[-1].endswith(ending)


def test_the_paired_interval_decides_and_not_each_rows_own():
    run = run_of(curve("vanilla", PLAIN, seconds=1), curve("tta4", quarters(*[21] * 4), seconds=4))
    plain, better = run.summary
    assert plain["mean_high"] > better["mean"]
    assert run.verdict.endswith("Every other method is clearly worse.")


def test_of_equal_rows_the_cheaper_is_best():
    rows = curve("tta4", PLAIN, noise=0, seconds=4), curve("vanilla", PLAIN, noise=0, seconds=1)
    assert "measured is vanilla: 20.0 mAP, level with tta4" in sentences(*rows)[1]


def test_each_model_has_its_loss_and_passes_do_not_compare_models():
    rows = curve("vanilla", PLAIN, "big", passes=1), curve("tta2", PLAIN, "small", passes=2)
    big, small, _, cheapest = sentences(*rows)
    assert big.startswith("big falls") and small.startswith("small with tta2 falls")
    assert "the cheapest is unknown" in cheapest


@pytest.mark.parametrize(
    ("scores", "said"),
    [
        ({0.0: 40}, "net scores 40.0 mAP upright.\nNo other angle was run"),
        ({360.0: 40}, "net scores 40.0 mAP upright.\nNo other angle was run"),
        ({315.0: 9}, "net scores 9.0 mAP at -45 degrees.\nAngle 0 was not run"),
        ({30.0: 9, 60.0: 5}, "over 2 angles; it is worst at 60 degrees, with 5.0.\nAngle 0"),
        ({"random": 20}, "net scores 20.0 mAP at random angles.\nAngle 0 was not run"),
        (
            {"random": 20, 0.0: 41, 180.0: 7},
            "7.0 in its worst bin, around 180 degrees (20 images), against 41.0 around upright",
        ),
        ({"random": 20, 0.0: math.nan, 90.0: 7, 180.0: 9}, "around 90 degrees (20 images).\n"),
        (quarters(30, 30, 30, 30), "30.0 mAP at each of 4 angles, so it loses nothing"),
        (quarters(30, 29.9, 30, 29.9), "which is no clear change; it is worst at 90 degrees"),
        (quarters(0, 20, 20, 20), "rises from 0.0 mAP upright to 15.0"),
        (quarters(0, 0, 0, 0), "net scores 0.0 mAP, so there is no loss to measure"),
        ({0.0: math.nan}, "There is no score"),
    ],
)
def test_one_row(scores, said):
    run = run_of(curve("vanilla", scores))
    assert said in run.verdict
    assert "best" not in run.verdict and "nan" not in str(run)


def test_no_row_is_best_when_all_score_zero():
    rows = (curve(method, quarters(0, 0, 0, 0)) for method in ("vanilla", "tta4"))
    assert "Every row scores 0.0 mAP" in sentences(*rows)[0]


def test_few_images_are_pointed_out():
    assert sentences(curve("vanilla", PLAIN, images=1))[-1].startswith("With only 1 image,")


def test_different_angle_sets_are_never_ranked_together():
    easy = curve("tta2", {0.0: 90, 5.0: 88})
    run = run_of(easy, *three_methods())
    _, first, second = run.verdict.split("\n\n")
    assert first.startswith("Set 1") and "best" not in first
    assert "measured is tta8" in second and "tta2" not in second
    gains = [row["gain"] for row in run.summary]
    assert gains == pytest.approx([math.nan, math.nan, 16, 15.9], nan_ok=True)
    assert run.summary[1]["kept"] == 50
    assert run.latex.count(r"\midrule") == 2 and run.latex.count(r"\textbf") == 1


def test_kept_does_not_reward_a_low_upright_score():
    rows = [curve("vanilla", PLAIN), curve("ours8", quarters(10, 14, 14, 10))]
    run = run_of(*rows, curve("vanilla", quarters(10, 14, 14, 10), "other"))
    assert [row["kept"] for row in run.summary] == [50, 30, 100]
    assert "best upright score" in str(run)


@pytest.mark.parametrize("scores", [{0.0: 40}, {"random": 20}, {"random": 20, 0.0: 5, 90.0: 25}])
def test_kept_needs_the_same_photos_upright_and_rotated(scores):
    run = run_of(curve("vanilla", scores))
    assert math.isnan(run.summary[0]["kept"]) and "kept" not in str(run).lower()


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ([("a", "vanilla"), ("a", "tta4")], ["vanilla", "tta4"]),
        ([("a", "vanilla"), ("a", "tta4"), ("b", "vanilla")], ["a", "a with tta4", "b"]),
        ([("upright", "vanilla"), ("ours8", "ours8")], ["upright", "ours8"]),
        ([("a", "given")], ["a"]),
        ([("a", "tta4"), ("a", "tta4")], ["tta4", "tta4 (2)"]),
    ],
)
def test_rows_have_short_distinct_names(rows, expected):
    assert labels_of([curve(method, PLAIN, model) for model, method in rows]) == expected
