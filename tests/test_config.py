from pathlib import Path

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


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_from_a_windows_editor_gives_the_same_run(encoding):
    text = "# Café\r\npreset = 'pggan'\r\n[train]\r\nweights = 'C:\\Zoë'\r\n[method]\r\nlr = 0.002"
    Path("mine.toml").write_bytes(text.encode(encoding))
    changes = {"method.lr": 0.002, "train.weights": "C:\\Zoë"}
    assert compose(file=Path("mine.toml")) == compose("pggan", changes=changes)


@pytest.mark.parametrize(("name", "encoding"), [("веса", "cp1251"), ("Zoë", "cp1252")])
def test_a_config_in_a_code_page_is_refused_rather_than_guessed(name, encoding):
    Path("mine.toml").write_bytes(f"[train]\nweights = '{name}'".encode(encoding))
    with pytest.raises(InputError, match="save it as UTF-8"):
        compose(file=Path("mine.toml"))


def test_an_impossible_value_names_the_whole_range():
    with pytest.raises(InputError, match=r"method.latent='0': use a value from 1 to 4096"):
        compose("pggan", changes={"method.latent": "0"})
    with pytest.raises(InputError, match="from 0 to 1, but not 1 itself"):
        compose("pggan", changes={"method.ema_decay": 1})


@pytest.mark.parametrize("path", ["nets,v2", "[old] nets", "(a),b", "Zoë's", "a=b"])
@pytest.mark.parametrize("quote", ["", '"'])
def test_a_path_is_never_taken_for_a_list(path, quote):
    changes = dict([parse_assignment(f"train.weights={quote}{path}{quote}")])
    assert compose(changes=changes).train.weights == path


@pytest.mark.parametrize("text", ["shift,cutout", "[shift, cutout]", '["shift", "cutout"]'])
def test_a_list_as_people_type_it(text):
    changes = dict([parse_assignment(f"method.augment={text}")])
    assert compose(changes=changes).method.augment == ("shift", "cutout")
