"""Get a checkpoint and some episodes ready for the kernel, on one device."""

from functools import partial
from typing import Any, NamedTuple

from tqdm import tqdm

from opf_jax.architectures.checkpoint import Checkpoint
from opf_jax.data.recording import Recording
from opf_jax.jobs.options import Options
from opf_jax.kernel.episodes import Episodes, FrameIndex
from opf_jax.kernel.model import WorldModel
from opf_jax.kernel.numerics.chunks import PyTree
from opf_jax.kernel.params import put_params
from opf_jax.kernel.streaming import ready_for_device, streamed_leaves


class KernelInputs(NamedTuple):
    model: WorldModel
    params: PyTree
    episodes: Episodes


def kernel_inputs(
    checkpoint: Checkpoint,
    episodes: Episodes,
    frames: FrameIndex,
    options: Options,
    device: Any = None,
) -> KernelInputs:
    """Transfer the parameters, and encode these frames first if the model reads them from disk."""
    params = put_params(checkpoint.params, device)
    model, episodes = ready_for_device(
        checkpoint.model,
        params,
        episodes,
        frames,
        chunk=options.chunk,
        precision=options.precision,
        frame_size=checkpoint.frame_size,
        progress=partial(tqdm, desc="encoding", disable=None, leave=False),
    )
    return KernelInputs(model, params, episodes)


def frames_setting(checkpoint: Checkpoint, recording: Recording) -> dict[str, str]:
    """Give the digest of the frames as a setting, if the checkpoint reads them."""
    episodes = checkpoint.episodes_of(recording)
    if checkpoint.model.reads_pixels or streamed_leaves(checkpoint.model, episodes):
        return {"frames_digest": recording.frames_digest}
    return {}
