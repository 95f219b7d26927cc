import pytest

from octavegan.utils import console


@pytest.mark.parametrize(
    ("word", "expected"),
    [("runs\\a", "runs\\a"), ("my cats", '"my cats"'), ("$5 isn't", "'$5 isn''t'")],
)
def test_a_word_stays_text_in_a_windows_command(word, expected, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(console.sys, "platform", "win32")
        assert console.quoted(word) == expected
