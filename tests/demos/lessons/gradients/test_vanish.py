import pytest
from lesson_runner import check_page, read_metrics, run_lesson


@pytest.fixture(scope="module")
def out(tmp_path_factory):
    out = tmp_path_factory.mktemp("vanish")
    run_lesson("vanish", out)
    return out


def test_the_gradient_is_a_product_of_the_steps_factors(out):
    metrics = read_metrics(out)
    assert metrics["powers"] == pytest.approx({"0.9": 0.9**100, "1.0": 1, "1.1": 1.1**100})
    assert metrics["jacobian_product_error"] < 1e-12


def test_the_largest_eigenvalue_decides_and_not_the_largest_singular_value(out):
    for case in (cases := read_metrics(out)["linear"]):
        assert case["factor"] == pytest.approx(case["radius"], abs=0.02)
    assert cases[0]["stretch"] > 1 and cases[0]["first"] < 1e-3


def test_saturation_makes_it_vanish_with_an_eigenvalue_above_one(out):
    first = read_metrics(out)["saturation"]
    assert first["no input"] > 1e4 and first["loud input"] < 1e-10


def test_clipping_keeps_the_direction_and_only_cures_explosion(out):
    metrics = read_metrics(out)
    exploding, vanishing = metrics["clipping"]["exploding"], metrics["clipping"]["vanishing"]
    assert exploding["norm_before"] > 1e4
    assert (exploding["norm_after"], exploding["cosine"]) == pytest.approx((1, 1))
    assert vanishing["early_share_after"] <= vanishing["early_share_before"] < 1e-6
    assert abs(metrics["w_not_clipped"]) > 100
    assert metrics["w_clipped"] == pytest.approx(1, abs=1e-4)


def test_the_page(browser, out):
    assert "1.1¹⁰⁰ = 13781" in check_page(browser, out)
