"""A small recurrent world model in PyTorch, which knows nothing of opf-jax."""

from torch import Tensor, nn

WIDTH = 32


class Net(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Sequential(nn.Linear(2, WIDTH), nn.Tanh())
        self.actions = nn.Embedding(2, 8)
        self.dynamics = nn.GRUCell(8, WIDTH)
        self.correction = nn.GRUCell(WIDTH, WIDTH)
        self.decoder = nn.Linear(WIDTH, 2)
        self.fallen = nn.Linear(WIDTH, 1)

    def predict(self, state: Tensor, action: Tensor) -> Tensor:
        return self.dynamics(self.actions(action), state)

    def correct(self, state: Tensor | None, embedding: Tensor) -> Tensor:
        return self.correction(embedding, state)
