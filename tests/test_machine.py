import pytest

import fakekfd


@pytest.mark.parametrize(
    "given", [{}, {"kernel": "6.12"}, {"format": 1, "kernel": "6.12", "extends": "mi300x"}, "mi300x"]
)
def test_calling_the_class_says_what_to_call(given):
    with pytest.raises(fakekfd.ProfileError, match=r"Get a Machine from fakekfd\.load"):
        fakekfd.Machine(given)


def test_on_read_gives_a_public_class():
    with fakekfd.patch("rx580") as kfd:
        assert isinstance(kfd.on_read("/sys/class/hwmon"), fakekfd.Changes)
