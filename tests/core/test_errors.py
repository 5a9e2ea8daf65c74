import pytest

from pycaffe_lite.core.errors import intended


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("max_itre", "max_iter"),
        ("maxIter", "max_iter"),
        ("lr_multi", "lr_mult"),
        ("-phse", "-phase"),
        ("relu", "ReLU"),
        ("onvolution", "Convolution"),
        ("Convolutional", "Convolution"),
        ("moving_avarage_fracton", "moving_average_fraction"),
    ],
)
def test_a_slip_of_the_finger_is_recognised(typed, meant):
    assert intended(typed, ["other", meant]) == meant


@pytest.mark.parametrize(
    ("typed", "other"),
    [
        ("warmup_iter", "max_iter"),
        ("min_iter", "max_iter"),
        ("min_lr", "base_lr"),
        ("rampup_interval", "test_interval"),
        ("L1Loss", "SmoothL1Loss"),
        ("CenterLoss", "HingeLoss"),
        ("GELU", "ReLU"),
        ("-epochs", "-phase"),
        ("", "a"),
    ],
)
def test_another_word_is_not_taken_for_a_slip(typed, other):
    assert intended(typed, [other]) is None


def test_the_nearest_choice_wins():
    assert intended("Conv_1", ["conv2", "conv1", "conv11"]) == "conv1"
