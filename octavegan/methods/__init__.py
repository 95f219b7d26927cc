"""Each method turns its settings into a Plan."""

from typing import Annotated

from pydantic import Field

from octavegan.methods.laplacian import Laplacian
from octavegan.methods.octave import Octave
from octavegan.methods.progressive import Progressive
from octavegan.methods.resnet import ResNet

AnyMethod = Annotated[Octave | Progressive | Laplacian | ResNet, Field(discriminator="kind")]
