import pytest

from vllm_overlay.versions import among, parse_release, spans


def test_a_list_of_releases():
    included = [
        minor for minor in range(17, 32) if among(f"0.{minor}.1+xpu", "-0.18, 0.21,0.24 - 0.26, 0.30-")
    ]
    assert included == [17, 18, 21, 24, 25, 26, 30, 31]
    assert among("1.0.0", "-") and not among("0.26.0", "") and not among("0.1.dev5", "-")


def test_a_patch_release_stands_for_itself_alone():
    versions = ("0.19.0", "0.19.1", "0.20.0", "0.20.1", "0.21.2", "0.22.0", "0.22.1")
    included = [each for each in versions if among(each, "0.19.0, 0.20.1-0.22.0")]
    assert included == ["0.19.0", "0.20.1", "0.21.2", "0.22.0"]


@pytest.mark.parametrize("releases", ["26", "0.26.1.2", "0.19-0.20-0.21", ">=0.26"])
def test_what_is_no_list_of_releases_is_refused(releases):
    with pytest.raises(ValueError, match="not a release"):
        spans(releases)


def test_a_number_of_any_length_is_no_release():
    assert parse_release("0." + "9" * 5000) is None
