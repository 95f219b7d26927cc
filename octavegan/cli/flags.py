"""The arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Data = Annotated[
    str,
    Argument(
        help="Images or videos in a folder, .zip or .tar; a video; Parquet, IDX, .npy or .npz; "
        "or: demo, cifar10, stl10."
    ),
]
Preset = Annotated[str | None, Option(help="The recipe; `octavegan presets` lists them.")]
Size = Annotated[str | None, Option(help="256, or 96x64 (width x height). Default: from the data.")]
Batch = Annotated[int | None, Option(help="Images per batch.")]
MicroBatch = Annotated[
    int | None, Option(help="The most images taken at a time; gradients accumulate.")
]
Gpus = Annotated[int | None, Option(help="Train on this many of the machine's GPUs.")]
Device = Annotated[str | None, Option(help="auto, cpu, cuda or mps.")]
Classes = Annotated[
    bool, Option("--classes", help="Use the labels: subfolders, metadata.csv or the set's own.")
]
Model = Annotated[
    str, Argument(help="A run folder, a .safetensors file, or OWNER/NAME on the hub.")
]
Seeds = Annotated[str, Option(help="Such as 0-99, or 1,5,10-12.")]
ClassName = Annotated[str | None, Option("--class", help="Draw only this class.")]
Picture = Annotated[Path | None, Option(help="A .png, .jpg or .webp. Default: a new file.")]
NewRun = Annotated[Path | None, Option(help="The run's folder. Default: new, in runs/.")]
Seed = Annotated[int | None, Option(help="Decides the weights, the order and the noise.")]
MovedData = Annotated[str | None, Option(help="The images, if they have moved or changed.")]
Settings = Annotated[
    list[str] | None, Option("--set", metavar="KEY=VALUE", help="Any setting, by dotted name.")
]
Weights = Annotated[
    Path | None, Option(help="The pretrained network's weights, instead of a download.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Features = Annotated[
    str | None, Option(help="inception (the standard, and the default), inception-tv or dinov2.")
]
Labels = Annotated[
    Path | None, Option(help="A CSV file of file names and labels. It implies --classes.")
]
Fit = Annotated[str | None, Option(help="crop, or pad to keep the whole picture.")]
