"""Each method turns its settings into a Plan."""

from typing import Annotated

from pydantic import Field

from octavegan.methods.lapgan.method import LAPGAN
from octavegan.methods.octave.method import Octave
from octavegan.methods.pggan.method import PGGAN
from octavegan.methods.sngan.method import SNGAN

AnyMethod = Annotated[Octave | PGGAN | LAPGAN | SNGAN, Field(discriminator="kind")]
