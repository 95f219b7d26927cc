"""What `octavegan sample` writes: a grid, or a folder."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from octavegan.core.latent import Seed, listed, some_of
from octavegan.errors import InputError
from octavegan.inference import checks, folders, grids
from octavegan.inference.models import AnyModel, opened
from octavegan.storage import guard
from octavegan.storage.image_files import GAP, require_room, scaled, write_image
from octavegan.utils.arguments import checked
from octavegan.utils.files import AnyPath, expanded


@checked
def write_samples(
    model: AnyModel,
    seeds: Iterable[Seed] | None = None,
    out: AnyPath | None = None,
    *,
    class_name: str | None = None,
    batch: int | None = None,
    truncation: float = 1.0,
    near: Seed | None = None,
    spread: float | None = None,
    mix: Iterable[Seed] | None = None,
    per_class: int | None = None,
    beside: object = None,
    columns: int | None = None,
    gap: int = GAP,
    scale: int = 1,
    captions: bool = False,
    overwrite: bool = False,
) -> None:
    """What `model.sample` draws: one grid if `out` names a picture, else a folder of files."""
    if out is None:
        raise InputError("`out` is missing. Give a folder, or a name such as grid.png.")
    model, path, mix = opened(model), expanded(out), None if mix is None else listed(mix)
    groups = model.groups(seeds, class_name, near, spread, mix, per_class)
    every = some_of(seed for _, group in groups for seed in group)
    centre = [] if near is None else listed([near])
    checks.require_drawable(model, every + centre, class_name, truncation)
    layout, batch = grids.Layout(columns, gap, scale), model.batch_size(batch)
    request = checks.mark_of(("sample", float(truncation), spread, scale), model, centre)
    draw = partial(model.sample, batch=batch, truncation=truncation, near=near, spread=spread)

    if not checks.is_folder(path):
        layout = replace(layout, columns=columns or per_class)  # a row for each class
        texts = grids.seed_captions(every) if captions else None
        if texts and mix:
            texts = [" + ".join(grids.seed_captions(mix))]
        remedy = "Ask for fewer seeds or a smaller --scale, or give a folder as --out."
        layout.require_room(len(every), model.size, remedy, texts)
        asked = request, [name for name, _ in groups], layout, bool(captions)
        mark = checks.claim(path, asked, model, every + centre, overwrite, beside)
        reals = grids.reals_like(model.image_spec, beside, class_name)
        pictures = np.concatenate([draw(group, class_name=name) for name, group in groups])
        write_image(path, layout.sheet(pictures, texts, reals), mark, model.is_pixel_art)
        return

    for_grids = {"--beside": beside is not None, "--columns": columns is not None}
    for flag, is_given in (for_grids | {"--gap": gap != GAP, "--captions": captions}).items():
        if is_given:
            raise InputError(f"{flag} is for a grid. Give an --out that ends in .png, or drop it.")
    require_room(1, layout.enlarged(model.size), "Use a smaller --scale.")
    groups = [(name, list(dict.fromkeys(group))) for name, group in groups]
    places = folders.class_folders(model.classes) if per_class else {}

    def files() -> Iterator[folders.File]:
        for name, group in groups:
            folder = f"{places[name]}/" if name in places else ""
            for file, mark in folders.sample_files(group, (request, name), folder):
                yield "mix.png" if mix else file, mark

    def drawn() -> Iterator[np.ndarray]:
        for name, group in groups:
            for at in range(0, len(group), batch):
                for picture in draw(group[at : at + batch], class_name=name):
                    yield scaled(picture, scale)

    inputs = checks.inputs(model, every + centre)
    guard.check_folder(path, files(), inputs, overwrite)
    if needs_labels := any(name != folder for name, folder in places.items()):
        guard.check_file(path / folders.LABEL_FILE, request, inputs, overwrite)
    with model.keeping_means():
        folders.write(path, files(), drawn(), sum(len(group) for _, group in groups))
    if needs_labels:
        folders.write_labels(path, places, request)
