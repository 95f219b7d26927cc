"""What a score's name says about it."""

HIGHER_IS_BETTER = ("is", "precision", "recall", "parzen", "probe", "speed_up")


def higher_is_better(name: str) -> bool:
    return name.startswith(HIGHER_IS_BETTER)


def is_auxiliary(name: str) -> bool:
    """A spread, or what real images get. These stand beside a score."""
    return name.endswith(("_std", "_real")) or name.startswith("swd_floor")


def of_reals(name: str) -> str:
    return name.replace("swd", "swd_floor") if name.startswith("swd") else f"{name}_real"


def without_network(name: str) -> str:
    """`fid` and `is` for their kin through other networks, such as `fd_dinov2`."""
    return {"fd": "fid", "is": "is"}.get(name.partition("_")[0], name)
