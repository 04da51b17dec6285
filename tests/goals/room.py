"""A task without rewards: a dot in a room. Its observation ends with a clock, which is no place."""

import gymnasium
import numpy as np

SPEED = 0.1
MOVES = np.array([[0, 0], [1, 0], [-1, 0], [0, 1], [0, -1]])


class Room(gymnasium.Env):
    render_mode = "rgb_array"
    observation_space = gymnasium.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gymnasium.spaces.Box(-1, 1, (2,))

    def __init__(self, wind=0.0, wall=np.inf, follows_seed=True):
        self.wind, self.wall, self.follows_seed = wind, wall, follows_seed

    def observe(self):
        return np.float32([*self.place, self.time])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed if self.follows_seed else None)
        self.place, self.time = self.np_random.uniform(-1, 1, 2), 0
        return self.observe(), {}

    def step(self, action):
        self.place, self.time = self.place + SPEED * action + self.wind, self.time + 1
        return self.observe(), 0.0, bool(self.place[0] > self.wall), False, {}

    def render(self):
        """Draw the place as the frame's red and green, in fiftieths."""
        colour = np.clip(np.rint(128 + 50 * np.array([*self.place, 0])), 0, 255)
        return np.full((12, 12, 3), colour, np.uint8)


class Grid(Room):
    action_space = gymnasium.spaces.Discrete(len(MOVES))

    def step(self, action):
        return super().step(MOVES[action])


def make(**settings):
    return gymnasium.wrappers.TimeLimit(Room(**settings), 30)


def make_grid():
    return gymnasium.wrappers.TimeLimit(Grid(), 30)


def along_x(obs, goal):
    distance = abs(obs[0] - goal[0])
    return distance, distance < 0.05
