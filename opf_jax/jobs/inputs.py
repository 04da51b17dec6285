"""Get a checkpoint and some episodes ready for the kernel, on one device."""

from functools import partial
from typing import Any, NamedTuple

from tqdm import tqdm

from opf_jax.architectures.checkpoint import Checkpoint
from opf_jax.data.recording import Recording, is_frames, named_leaves
from opf_jax.jobs.options import Options
from opf_jax.kernel.choices import USUAL_CHUNK
from opf_jax.kernel.episodes import Episodes
from opf_jax.kernel.frames import FrameSet
from opf_jax.kernel.model import AnyModel, TorchWorldModel
from opf_jax.kernel.params import put_params
from opf_jax.kernel.sizing import chunk_for
from opf_jax.kernel.states import inputs_of
from opf_jax.kernel.streaming import encode_ahead, streamed_leaves
from opf_jax.kernel.subject import Work


class KernelInputs(NamedTuple):
    model: AnyModel
    params: Any
    episodes: Episodes


def work_for(options: Options, inputs: KernelInputs) -> Work:
    return Work(options.chunk or chunk_for(*inputs), options.precision)


def kernel_inputs(
    checkpoint: Checkpoint,
    episodes: Episodes,
    frames: FrameSet,
    options: Options,
    device: Any = None,
) -> KernelInputs:
    """Encode the frames that a JAX model reads from the disk, for which its weights are sent."""
    if isinstance(checkpoint.model, TorchWorldModel):
        return KernelInputs(checkpoint.model, checkpoint.params, episodes)
    params = checkpoint.params
    if streamed_leaves(checkpoint.model, episodes):
        params = put_params(params, device)
    model, episodes = encode_ahead(
        checkpoint.model,
        params,
        episodes,
        frames,
        Work(options.chunk or USUAL_CHUNK, options.precision),
        frame_size=checkpoint.frame_size,
        progress=partial(tqdm, desc="encoding", disable=None, leave=False),
    )
    return KernelInputs(model, params, episodes)


def frames_setting(checkpoint: Checkpoint, recording: Recording) -> dict[str, str]:
    """Give the digest of the frames as a setting, if the checkpoint reads them."""
    inputs = named_leaves(inputs_of(checkpoint.model, checkpoint.episodes_of(recording)), "")
    if checkpoint.model.reads_pixels or any(map(is_frames, inputs.values())):
        return {"frames_digest": recording.frames_digest}
    return {}
