"""The benchmark tasks: their names, positions, widths, settings and the order of their entries."""

import math
from collections.abc import Iterable
from typing import NamedTuple

ACTION_REPEAT = 2
DISCOUNT = 0.99
GYMNASIUM = "gym:"  # the prefix of Gymnasium's tasks

_DM_CONTROL = (
    ("walker-stand walker-walk walker-run", 24, 6),
    ("cheetah-run", 17, 6),
    ("reacher-easy reacher-hard", 6, 2),
    ("acrobot-swingup", 6, 1),
    ("pendulum-swingup", 3, 1),
    ("cartpole-balance cartpole-balance-sparse cartpole-swingup cartpole-swingup-sparse", 5, 1),
    ("cup-catch", 8, 2),
    ("finger-spin", 9, 2),
    ("finger-turn-easy finger-turn-hard", 12, 2),
    ("fish-swim", 24, 5),
    ("hopper-stand hopper-hop", 15, 4),
    ("walker-walk-backwards walker-run-backwards", 24, 6),
    ("cheetah-run-backwards cheetah-run-front cheetah-run-back cheetah-jump", 17, 6),
    ("hopper-hop-backwards", 15, 4),
    ("reacher-three-easy reacher-three-hard", 8, 3),
    ("cup-spin", 8, 2),
    ("pendulum-spin", 3, 1),
)
_META_WORLD = """
    assembly basketball button-press-topdown button-press-topdown-wall button-press
    button-press-wall coffee-button coffee-pull coffee-push dial-turn
    disassemble door-open door-close drawer-close drawer-open
    faucet-open faucet-close hammer handle-press-side handle-press
    handle-pull-side handle-pull lever-pull peg-insert-side peg-unplug-side
    pick-out-of-hole pick-place pick-place-wall plate-slide plate-slide-side
    plate-slide-back plate-slide-back-side push-back push push-wall
    reach reach-wall shelf-place soccer stick-push
    stick-pull sweep-into sweep window-open window-close
    bin-picking box-close door-lock door-unlock hand-insert
"""
_OTHER_DM_CONTROL = """
    acrobot-swingup-sparse cartpole-two-poles cartpole-three-poles fish-upright
    dog-stand dog-walk dog-trot dog-run dog-fetch
    humanoid-stand humanoid-walk humanoid-run humanoid-run-pure-state
    humanoid-cmu-stand humanoid-cmu-walk humanoid-cmu-run lqr-lqr-2-1 lqr-lqr-6-2
    manipulator-bring-ball manipulator-bring-peg manipulator-insert-ball manipulator-insert-peg
    pointmass-easy pointmass-hard quadruped-walk quadruped-run quadruped-escape quadruped-fetch
    stacker-stack-2 stacker-stack-4 swimmer-swimmer6 swimmer-swimmer15
"""
_GYM = ("mujoco-walker", "mujoco-halfcheetah", "bipedal-walker", "lunarlander-continuous")
_MANISKILL = ("lift-cube", "pick-cube", "stack-cube", "pick-ycb", "turn-faucet")
# Newt's tasks after the 19 that it shares with TD-MPC2, in its order: prefix, discount and names.
_NEWT = (
    ("", 0.99, """
        quadruped-walk quadruped-run walker-walk-backward walker-run-backward cheetah-run-backward
        cheetah-run-front cheetah-run-back cheetah-jump hopper-hop-backward reacher-three-easy
        reacher-three-hard cup-spin pendulum-spin jumper-jump spinner-spin spinner-spin-backward
        spinner-jump giraffe-run
    """),
    ("mw-", 0.95, _META_WORLD.replace("shelf-place", "")),
    ("ms-", 0.99, """
        ant-walk ant-run cartpole-balance cartpole-swingup hopper-stand hopper-hop
    """),
    ("ms-", 0.95, """
        pick-cube pick-cube-eepose pick-cube-so poke-cube push-cube pull-cube pull-cube-tool
        stack-cube place-sphere lift-peg pick-apple pick-banana pick-can pick-hammer pick-fork
        pick-knife pick-mug pick-orange pick-screwdriver pick-spoon pick-tennis-ball pick-baseball
        pick-cube-xarm6 pick-sponge anymal-reach reach reach-eepose reach-xarm6
    """),
    ("ms-", 0.99, "cartpole-balance-sparse cartpole-swingup-sparse"),
    ("mujoco-", 0.99, "ant halfcheetah hopper inverted-pendulum"),
    ("mujoco-", 0.95, "reacher"),
    ("mujoco-", 0.99, "walker"),
    ("", 0.99, """
        bipedal-walker-flat bipedal-walker-uneven bipedal-walker-rugged bipedal-walker-hills
        bipedal-walker-obstacles lunarlander-land lunarlander-hover lunarlander-takeoff
    """),
    ("rd-", 0.95, "push-red push-green push-blue open-slide open-drawer flat-block-in-bin"),
    ("og-", 0.99, "ant"),
    ("og-", 0.975, "antball"),
    ("og-", 0.95, "point-arena point-maze point-bottleneck point-circle point-spiral"),
    ("og-", 0.975, "ant-arena ant-maze ant-bottleneck ant-circle ant-spiral"),
    ("pygame-", 0.99, "cowboy coinrun spaceship pong bird-attack highway"),
    ("pygame-", 0.975, "landing"),
    ("pygame-", 0.99, """
        air-hockey rocket-collect chase-evade coconut-dodge cartpole-balance cartpole-swingup
        cartpole-balance-sparse cartpole-swingup-sparse cartpole-tremor
    """),
    ("pygame-", 0.975, "point-maze-var1 point-maze-var2 point-maze-var3"),
    ("atari-", 0.99, """
        alien assault asterix atlantis bank-heist battle-zone beamrider boxing chopper-command
        crazy-climber double-dunk gopher ice-hockey jamesbond kangaroo krull ms-pacman
        name-this-game phoenix pong road-runner robotank seaquest space-invaders tutankham upndown
        yars-revenge
    """),
)  # fmt: skip
# Each domain's arrays in dm_control's order, as NAME:AXIS:AXIS. Its tasks differ in their width.
_HUMANOID = "head_height extremities:12 torso_vertical:3 com_velocity:3"
_QUADRUPED = "egocentric_state:44 torso_velocity:3 torso_upright imu:6 force_torque:24"
_ARM = "arm_pos:8:2 arm_vel:8 touch:5 hand_pos:4"
_DOG = (
    "joint_angles:73 joint_velocites:73 torso_pelvis_height:2 z_projection:9 torso_com_velocity:3 "
    "inertial_sensors:9 foot_forces:12 touch_sensors:4 actuator_state:38"
)
_LAYOUTS = {
    "acrobot": ["orientations:4 velocity:2"],
    "cartpole": ["position:3 velocity:2", "position:5 velocity:3", "position:7 velocity:4"],
    "cheetah": ["position:8 velocity:9"],
    "cup": ["position:4 velocity:4"],
    "dog": [_DOG, f"{_DOG} ball_state:6 target_position:3"],
    "finger": [
        "position:4 velocity:3 touch:2",
        "position:4 velocity:3 touch:2 target_position:2 dist_to_target",
    ],
    "fish": [
        "joint_angles:7 upright velocity:13",
        "joint_angles:7 upright target:3 velocity:13",
    ],
    "hopper": ["position:6 velocity:7 touch:2"],
    "humanoid": [
        f"joint_angles:21 {_HUMANOID} velocity:27",
        f"joint_angles:56 {_HUMANOID} velocity:62",
        "position:28 velocity:27",
    ],
    "manipulator": [f"{_ARM} object_pos:4 object_vel:3 target_pos:4"],
    "pendulum": ["orientation:2 velocity:1"],
    "pointmass": ["position:2 velocity:2"],
    "quadruped": [
        _QUADRUPED,
        f"{_QUADRUPED} origin:3 rangefinder:20",
        f"{_QUADRUPED} ball_state:9 target_position:3",
    ],
    "reacher": ["position:2 to_target:2 velocity:2"],
    "stacker": [
        f"{_ARM} box_pos:2:4 box_vel:6 target_pos:2",
        f"{_ARM} box_pos:4:4 box_vel:12 target_pos:2",
    ],
    "swimmer": [
        "joints:5 to_target:2 body_velocities:18",
        "joints:14 to_target:2 body_velocities:45",
    ],
    "walker": ["orientations:14 height velocity:9"],
}


class BenchmarkTask(NamedTuple):
    """A task with its widths before padding."""

    name: str
    obs_dim: int
    action_dim: int


class TrainingEnv(NamedTuple):
    """The environment that a model was trained in, as far as its files tell.

    Attributes:
        task: The task's name.
        action_repeat: The number of simulator steps in one step of the model.
        frame_size: The side of the model's frames, if it sees any.
    """

    task: str | None = None
    action_repeat: int | None = None
    frame_size: int | None = None


TASKS = (
    *(
        BenchmarkTask(name, obs, action)
        for names, obs, action in _DM_CONTROL
        for name in names.split()
    ),
    *(BenchmarkTask(f"mw-{name}", 39, 4) for name in _META_WORLD.split()),
)
# Each of Newt's tasks with its discount, in the order of a multitask model's rows.
NEWT_TASKS = {task.name: DISCOUNT for task in TASKS[:19]} | {
    prefix + name: discount for prefix, discount, names in _NEWT for name in names.split()
}


def canonical(name: str) -> str:
    """Spell a task as result files do, such as "cup-catch" for "ball_in_cup/catch"."""
    name = name.strip().lower().replace("_", "-").replace("/", "-")
    return name.replace("ball-in-cup", "cup").replace("point-mass", "pointmass")


def is_same_task(first: str, second: str) -> bool:
    return canonical(first) == canonical(second)


def is_known(task: str) -> bool:
    """Return whether TD-MPC2, Newt, dm_control's suite or Gymnasium has this task."""
    names = {*(known.name for known in TASKS), *_OTHER_DM_CONTROL.split(), *_GYM, *_MANISKILL}
    name = canonical(task)
    return name in names or name in NEWT_TASKS or name.startswith(("myo-", GYMNASIUM))


def action_repeat_of(task: str | None) -> int:
    """Return the action repeat with which TD-MPC2 is trained on a task."""
    name = canonical(task or "")
    return 1 if name.startswith(("myo-", GYMNASIUM)) or name in _GYM else ACTION_REPEAT


def discount_of(task: str | None) -> float:
    """Return a task's usual discount, 1 - 5/T, for episodes of T steps."""
    name, short = canonical(task or ""), ("mw-", "myo-", *_MANISKILL)
    return 0.95 if name.startswith(short) else NEWT_TASKS.get(name, DISCOUNT)


def _layouts(task: str) -> list[dict[str, tuple[int, ...]]]:
    """List the shapes of the arrays in each kind of observation that a task's domain has."""
    domain, _, _ = canonical(task).partition("-")
    layouts = []
    for layout in _LAYOUTS.get(domain, ()):
        arrays = (array.split(":") for array in layout.split())
        layouts.append({name: tuple(map(int, axes)) for name, *axes in arrays})
    return layouts


def suite_shapes(task: str | None, width: int) -> dict[str, tuple[int, ...]] | None:
    """Return the arrays that a flat observation of the suite joins, with their shapes."""
    layouts = _layouts(task) if task and is_known(task) else []
    return next((x for x in layouts if sum(map(math.prod, x.values())) == width), None)


def in_suite_order(task: str, entries: Iterable[str]) -> list[str] | None:
    """Order the entries of a task of the suite, unless one of them is not the suite's."""
    names, orders = sorted(entries), [list(layout) for layout in _layouts(task)]
    if all(order == sorted(order) for order in orders):
        return names
    return next((sorted(names, key=x.index) for x in orders if set(names) <= set(x)), None)
