"""The benchmark tasks: their names, positions, widths, settings and the order of their entries."""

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
# dm_control's order of an observation's entries, which is alphabetical in the other domains.
_ORDERS = {
    "dog": "joint_angles joint_velocites torso_pelvis_height z_projection torso_com_velocity "
    "inertial_sensors foot_forces touch_sensors actuator_state ball_state target_position",
    "finger": "position velocity touch target_position dist_to_target",
    "fish": "joint_angles upright target velocity",
    "hopper": "position velocity touch",
    "humanoid": "joint_angles head_height extremities torso_vertical com_velocity "
    "position velocity",
    "manipulator": "arm_pos arm_vel touch hand_pos object_pos object_vel target_pos",
    "quadruped": "egocentric_state torso_velocity torso_upright imu force_torque origin "
    "rangefinder ball_state target_position",
    "stacker": "arm_pos arm_vel touch hand_pos box_pos box_vel target_pos",
    "swimmer": "joints to_target body_velocities",
    "walker": "orientations height velocity",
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


def in_suite_order(task: str, entries: Iterable[str]) -> list[str] | None:
    """Order the entries of a task of the suite, unless one of them is not the suite's."""
    domain, _, _ = canonical(task).partition("-")
    names = sorted(entries)
    order = _ORDERS[domain].split() if domain in _ORDERS else names
    return sorted(names, key=order.index) if set(names) <= set(order) else None
