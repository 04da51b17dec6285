"""Train the PyTorch model, and save checkpoints and held-out episodes into a folder."""

import argparse
from pathlib import Path

import numpy as np
import torch
from play import play, sample_windows, save_held_out
from torch.nn.functional import binary_cross_entropy_with_logits, mse_loss
from torch_net import Net

SEEN = 6  # The model sees so many steps of a window, and has to predict the rest.
AHEAD = 5


def loss_of(
    net: Net, obs: torch.Tensor, action: torch.Tensor, fallen: torch.Tensor
) -> torch.Tensor:
    """Hold open-loop predictions against the observations and against the model's own states."""
    embeddings = net.encoder(obs)
    state = imagined = net.correct(None, embeddings[:, 0])
    loss = torch.zeros(())
    for step in range(SEEN + AHEAD):
        imagined = net.predict(state if step <= SEEN else imagined, action[:, step])
        state = net.correct(net.predict(state, action[:, step]), embeddings[:, step + 1])
        for latent in (state, imagined):
            loss += mse_loss(net.decoder(latent), obs[:, step + 1])
            loss += 0.1 * binary_cross_entropy_with_logits(
                net.fallen(latent)[:, 0], fallen[:, step]
            )
        loss += mse_loss(imagined, state)
    return loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("out", type=Path)
    parser.add_argument("--save-at", type=int, nargs="+", default=[10, 30, 100, 300, 1000])
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)
    save_held_out(arguments.out)
    episodes = play(300, seed=0)
    rng = np.random.default_rng(0)
    torch.manual_seed(0)
    net = Net()
    optimiser = torch.optim.Adam(net.parameters(), 5e-3)
    for step in range(1, max(arguments.save_at) + 1):
        windows = sample_windows(episodes, rng, 64, SEEN + AHEAD)
        loss = loss_of(net, **{name: torch.tensor(array) for name, array in windows.items()})
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        if step in arguments.save_at:
            torch.save(net.state_dict(), arguments.out / f"step_{step}.pt")
            print(f"step {step}: loss {loss.item():.3f}")


if __name__ == "__main__":
    main()
