"""TD-MPC2 in PyTorch, run straight from an upstream state dict of either layout."""

import torch
from torch import Tensor
from torch.nn import functional as F

_OLD_Q_ITEMS = ("weight", "bias", "ln.weight", "ln.bias")


def simnorm(x: Tensor) -> Tensor:
    return x.unflatten(-1, (-1, 8)).softmax(-1).flatten(-2)


def decode(logits: Tensor) -> Tensor:
    bins = torch.linspace(-10, 10, logits.shape[-1], dtype=logits.dtype, device=logits.device)
    y = logits[..., 0] if len(bins) == 1 else logits.softmax(-1) @ bins
    return y.sign() * y.abs().expm1()


class TDMPC2:
    """Batched inference. A multitask model takes its task's row and true action width."""

    def __init__(
        self, state: dict[str, Tensor], task: int = 0, action_dim: int | None = None
    ) -> None:
        self.state = dict(state)
        for n in range(10 if "_Qs.params.0" in state else 0):
            self.state[f"_Qs.params.{n // 4}.{_OLD_Q_ITEMS[n % 4]}"] = state[f"_Qs.params.{n}"]
        self.num_q = len(self.state["_Qs.params.0.weight"])
        self.mask = torch.ones_like(state["_pi.2.bias"].chunk(2)[0])
        self.mask[action_dim or len(self.mask) :] = 0
        self.vector = self.mask[:0]
        if "_task_emb.weight" in state:
            row = state["_task_emb.weight"][task]
            self.vector = row / (row.norm() + 1e-7) if row.norm() > 1 else row

    def _mlp(
        self, name: str, x: Tensor, action: Tensor | None = None, head: int | None = None
    ) -> Tensor:
        def get(key: str) -> Tensor:
            tensor = self.state[f"{name}.{key}"]
            return tensor if head is None else tensor[head]

        parts = [x, self.vector.expand(len(x), -1), *([] if action is None else [action])]
        x, index = torch.cat(parts, -1), 0
        while True:
            x = F.linear(x, get(f"{index}.weight"), get(f"{index}.bias"))
            if f"{name}.{index}.ln.weight" not in self.state:
                return x
            x = F.layer_norm(x, x.shape[-1:], get(f"{index}.ln.weight"), get(f"{index}.ln.bias"))
            index += 1
            if f"{name}.{index}.weight" not in self.state:
                return simnorm(x)
            x = F.mish(x)

    def encode(self, obs: Tensor) -> Tensor:
        """States [B, O], or uint8 frames [B, 9, 64, 64]."""
        if obs.ndim == 2:
            width = self.state["_encoder.state.0.weight"].shape[1] - len(self.vector)
            return self._mlp("_encoder.state", F.pad(obs, (0, width - obs.shape[1])))
        x = obs.to(self.mask.dtype) / 255 - 0.5
        for index, stride in ((2, 2), (4, 2), (6, 2), (8, 1)):
            weight, bias = (
                self.state[f"_encoder.rgb.{index}.{leaf}"] for leaf in ("weight", "bias")
            )
            x = F.conv2d(x if index == 2 else x.relu(), weight, bias, stride)
        return simnorm(x.flatten(1))

    def step(self, latent: Tensor, action: Tensor) -> Tensor:
        return self._mlp("_dynamics", latent, action)

    def reward(self, latent: Tensor, action: Tensor) -> Tensor:
        return decode(self._mlp("_reward", latent, action))

    def policy(self, latent: Tensor) -> Tensor:
        return (self._mlp("_pi", latent).chunk(2, -1)[0] * self.mask).tanh()

    def sample(self, latent: Tensor) -> Tensor:
        mean, spread = self._mlp("_pi", latent).chunk(2, -1)
        std = (-10 + 6 * (spread.tanh() + 1)).exp()
        return ((mean + std * torch.randn_like(mean)) * self.mask).tanh()

    def q(self, latent: Tensor, action: Tensor, head: int) -> Tensor:
        return decode(self._mlp("_Qs.params", latent, action, head))

    def heads(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        """r and V at the mean action."""
        action = self.policy(latent)
        values = [self.q(latent, action, k) for k in range(self.num_q)]
        return self.reward(latent, action), torch.stack(values).mean(0)
