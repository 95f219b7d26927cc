"""The six experiments."""

from collections.abc import Iterator
from dataclasses import replace

from octavegan.config import flatten
from octavegan.experiments.design import Claim, Experiment, Row

EDITION = 2  # of these declarations


def _method(**settings: object) -> dict[str, object]:
    return {f"method.{name}": value for name, value in flatten(settings).items()}


PGGAN = {"data.max_size": 128} | _method(
    base_width=2048, total_images=10_000_000, lr_ramp_images=0, batch=16
)
SMALL_PGGAN = {"data.max_size": 32} | _method(base_width=256, max_width=64)
# The base is the cheapest level and the slowest to learn.
SMALL_LAPGAN = _method(width_scale=0.125, batch=32, epochs=(700, 200, 100))


def _ablation_rows() -> Iterator[Row]:
    """Each row changes the one before."""
    classic = ("batch_norm", "layer_norm", "relu", "tanh")
    missing = dict.fromkeys(("equalised", "pixel_norm", "normalise_latent"), False)
    baseline = _method(
        growing=False,
        batch=64,
        critic_steps=5,
        lr=1e-4,
        betas=(0, 0.9),
        ema_decay=0.999**20,
        latent=128,
        loss={"drift_weight": 0},
        parts={"variation": "none", **missing, **dict.fromkeys(classic, True)},
    )
    revised = _method(
        critic_steps=1,
        betas=(0, 0.99),
        ema_decay=0.999,
        latent=512,
        loss={"drift_weight": 0.001},
        parts={"normalise_latent": True, **dict.fromkeys(classic, False)},
    )
    settings: dict[str, object] = {}
    for name, label, changes in [
        ("a", "(a) WGAN-GP", baseline),
        ("b", "(b) + growing", _method(growing=True)),
        ("c", "(c) + small batch", _method(batch=16, ema_decay=0.999**5)),
        ("d", "(d) + revised training", revised),
        ("e-star", "(e*) + discrimination", _method(parts={"variation": "discrimination"})),
        ("e", "(e) stddev instead", _method(parts={"variation": "stddev"})),
        ("f", "(f) + equalised rate", _method(parts={"equalised": True}, lr=0.001)),
        ("g", "(g) + pixel norm", _method(parts={"pixel_norm": True})),
    ]:
        yield Row(name, label, "pggan", settings := settings | changes)
    larger = {"method.base_width": 4, "method.total_images": 2}
    yield Row("h", "(h) wider and longer", "pggan", settings, larger, length=2)


def _self_supervised(title: str, rows: list[Row], claims: list[Claim]) -> Experiment:
    small = _method(width_scale=0.125, batch=20, critic_steps=1, optimizer="soap", lr=0.0005)
    metrics = ("fid", "is")
    return Experiment(
        title=title, rows=rows, metrics=metrics, claims=claims, small=small, probes=True
    )


def _on_each(text: str, better: str, worse: str) -> list[Claim]:
    return [Claim(text, score, better, worse) for score in ("fid", "is", "probe_accuracy")]


ABLATION = {row.name: row for row in _ablation_rows()}
GRIDS = ("1x2", "2x2", "3x3", "4x4")

EXPERIMENTS = {
    "pggan-ablation": Experiment(
        title="What each part of Progressive GAN is worth",
        rows=list(ABLATION.values()),
        settings=PGGAN,
        small=SMALL_PGGAN,
        small_lr_factor=10,
        metrics=("swd", "msssim"),
        claims=[
            Claim("Growing helps", "swd", "b", "a"),
            Claim("A small batch hurts", "swd", "b", "c"),
            Claim("A small batch costs variety", "msssim", "b", "c"),
            Claim("Revised training repairs that", "swd", "d", "c"),
            Claim("Minibatch stddev helps", "swd", "e", "d"),
            Claim("It beats minibatch discrimination", "swd", "e", "e-star"),
            Claim("The equalised learning rate helps", "swd", "f", "e"),
            Claim("Pixel norm helps", "swd", "g", "f"),
            Claim("Wider and longer is better still", "swd", "h", "g"),
        ],
    ),
    "pggan-convergence": Experiment(
        title="Progressive GAN with and without growing, for equal time",
        rows=[
            Row("growing", "Growing", "pggan", ABLATION["b"].settings),
            Row("fixed", "Full size throughout", "pggan", ABLATION["a"].settings, timed=True),
        ],
        settings=PGGAN | {"train.mode": "graph"},  # or only the one long stage would be compiled
        small=SMALL_PGGAN,
        small_lr_factor=10,
        metrics=("swd",),
        snapshots=10,
        claims=[
            Claim("Growing ends better", "swd", "growing", "fixed"),
            Claim("It reaches a quality twice as soon", "speed_up_to_quality", "growing", 2.0),
            Claim("It gets to full size twice as soon", "speed_up_in_images", "growing", 2.0),
        ],
    ),
    "lapgan-likelihood": Experiment(
        title="LAPGAN's likelihood beside a plain GAN's",
        rows=[
            Row("gan", "GAN", "gan-dense"),
            Row("lapgan", "LAPGAN", "lapgan"),
            Row("cc-lapgan", "Class-conditional LAPGAN", "lapgan", {"data.classes": True}),
            # Windows by level are handed true coarse images, which flatters any pyramid.
            Row("untrained", "Untrained LAPGAN, as a control", "lapgan", length=0),
        ],
        small=SMALL_LAPGAN | _method(optimizer="adam", lr=0.001, momentum=0, gamma=0.3),
        metrics=("parzen", "swd"),
        for_study=True,
        claims=[
            Claim("LAPGAN is likelier, by levels", "parzen_multiscale", "lapgan", "gan", "parzen"),
            Claim("It owes that to training", "parzen_multiscale", "lapgan", "untrained"),
            Claim("And under the same single window", "parzen", "lapgan", "gan"),
            Claim("Its samples are nearer to real ones", "swd", "lapgan", "gan"),
            Claim("Classes improve them", "swd", "cc-lapgan", "lapgan"),
        ],
    ),
    "selfsup-tasks": _self_supervised(
        "The rotation and position tasks",
        [
            Row("gan", "GAN", "gan-resnet"),
            Row("ss", "SS-GAN", "ssgan"),
            Row("ssc", "SSC-GAN", "sscgan"),
            Row("ss-ssc", "SS+SSC-GAN", "ss-sscgan"),
        ],
        _on_each("Rotation helps", "ss", "gan")
        + _on_each("Position helps", "ssc", "gan")
        + _on_each("Both beat rotation alone", "ss-ssc", "ss"),
    ),
    "selfsup-overlap": _self_supervised(
        "Patches that overlap at their edges",
        [Row("apart", "No overlap", "ss-sscgan"), Row("overlap", "Overlap", "ss-sscgan-overlap")],
        _on_each("Overlap helps", "overlap", "apart"),
    ),
    "selfsup-patches": _self_supervised(
        "How many patches",
        [Row(g, f"{g} patches", "ss-sscgan-overlap", {"method.tasks.grid": g}) for g in GRIDS],
        [
            Claim(f"2x2 beats {grid}", score, "2x2", grid)
            for score in ("fid", "probe_accuracy")
            for grid in GRIDS
            if grid != "2x2"
        ],
    ),
}


def first_edition(name: str) -> Experiment:
    """The rows of a folder whose experiment.json names no edition."""
    design = replace(EXPERIMENTS[name], small_lr_factor=1)
    if name.startswith("selfsup"):
        return replace(design, small=_method(width_scale=0.25, batch=20, critic_steps=1, lr=0.001))
    if name == "lapgan-likelihood":
        return replace(design, small=SMALL_LAPGAN)
    if name == "pggan-convergence":
        growing, fixed = design.rows
        rows = [replace(growing, settings={}), replace(fixed, settings=_method(growing=False))]
        return replace(design, rows=rows)
    return design
