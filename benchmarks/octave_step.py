"""One step of the default recipe. No peer has it, so it meets itself, eager and in fp32."""

import torch

from benchmarks import steps


def contests(cuda: bool) -> list[steps.Contest]:
    def plain(reals: torch.Tensor, batch: int) -> steps.Work:
        contest = steps.Contest(**case, changes={"train.precision": "fp32"}, peer=plain)
        pixels = ((reals + 1) * 127.5).round().byte().permute(0, 2, 3, 1).cpu().numpy()
        return steps.ours(contest, pixels, reals.device, "eager")[0]

    side, batch = (256, 32) if cuda else (64, 16)
    case = {"preset": "octave", "side": side, "batch": batch, "peer_name": "itself, eager fp32"}
    return [steps.Contest(**case, peer=plain)]
