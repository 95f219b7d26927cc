import pytest

from octavegan import InputError
from octavegan.config import parse_assignment
from octavegan.presets import PRESETS, compose


@pytest.mark.parametrize("name", PRESETS)
def test_a_printed_preset_reads_back_the_same(name, tmp_path):
    (file := tmp_path / "a.toml").write_text(compose(name).to_toml())
    assert compose(file=file) == compose(name)


def test_later_layers_win_and_a_length_replaces_the_other_unit(tmp_path):
    file = tmp_path / "a.toml"
    text = 'seed = 3\npreset = "pggan-lsgan"\n[train]\nimages = 5\nbatch = 2\n'
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")  # as Notepad saves it
    config = compose(None, file, {"train.minutes": 1, "seed": 4})
    assert (config.seed, config.train.batch, config.method.loss.kind) == (4, 2, "lsgan")
    assert (config.train.minutes, config.train.images) == (1, None)
    assert compose("pggan-quick", changes={"train.images": 5}).train.minutes is None


def test_assignments_take_each_settings_own_type():
    typed = ["method.lr=2e-3", "method.batch=8, 4", "data.mirror=False", "data.size = 96X64"]
    config = compose(
        "pggan", changes=dict(map(parse_assignment, [*typed, 'method.loss.kind="lsgan"']))
    )
    assert (config.method.lr, config.method.batch) == ((0.002,), (8, 4))
    assert (config.data.mirror, config.data.size, config.method.loss.kind) == (
        False,
        (96, 64),
        "lsgan",
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"checkpoint.second": 1}, "Did you mean 'checkpoint.seconds'"),
        ({"lr": 1}, "method.lr"),
        ({"method.lr": "-1"}, "method.lr='-1': input should be greater than 0"),
        ({"train.minutes": "nan"}, "finite"),
        ({"data.size": "big"}, "96x64"),
        ({"data.size": 100_000}, "from 4 to 4096"),
        ({"data.channels": 2}, "1 for grey"),
        ({"train.minutes": 1, "train.images": 1}, "Keep one"),
        ({"preset": "pgan"}, "Did you mean 'pggan'"),
        ({"train.device": "gpu"}, "auto, cpu, cuda, mps"),
    ],
)
def test_a_bad_setting_names_the_remedy(changes, message):
    with pytest.raises(InputError, match=message):
        compose(changes=changes)
