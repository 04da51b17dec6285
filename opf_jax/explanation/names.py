"""What dm_control calls the entries of a flat observation, and what some of them mean."""

from opf_jax.data.recording import entry_names
from opf_jax.data.tasks import canonical, is_known

# Each domain's arrays in the suite's order, with their widths. Its tasks differ in the whole width.
_HUMANOID = "head_height:1 extremities:12 torso_vertical:3 com_velocity:3"
_QUADRUPED = "egocentric_state:44 torso_velocity:3 torso_upright:1 imu:6 force_torque:24"
_ARM = "arm_pos:16 arm_vel:8 touch:5 hand_pos:4"
_LAYOUTS = {
    "acrobot": ["orientations:4 velocity:2"],
    "cartpole": ["position:3 velocity:2", "position:5 velocity:3", "position:7 velocity:4"],
    "cheetah": ["position:8 velocity:9"],
    "cup": ["position:4 velocity:4"],
    "finger": [
        "position:4 velocity:3 touch:2",
        "position:4 velocity:3 touch:2 target_position:2 dist_to_target:1",
    ],
    "fish": [
        "joint_angles:7 upright:1 velocity:13",
        "joint_angles:7 upright:1 target:3 velocity:13",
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
    "quadruped": [_QUADRUPED, f"{_QUADRUPED} ball_state:9 target_position:3"],
    "reacher": ["position:2 to_target:2 velocity:2"],
    "stacker": [
        f"{_ARM} box_pos:8 box_vel:6 target_pos:2",
        f"{_ARM} box_pos:16 box_vel:12 target_pos:2",
    ],
    "swimmer": [
        "joints:5 to_target:2 body_velocities:18",
        "joints:14 to_target:2 body_velocities:45",
    ],
    "walker": ["orientations:14 height:1 velocity:9"],
}
# The joints in MuJoCo's order. A position leaves out the first, which is the distance covered.
_CHEETAH = "forward,height,pitch,back thigh,back shin,back foot,front thigh,front shin,front foot"
_HOPPER = "forward,height,pitch,waist,hip,knee,ankle"
_WALKER = "height,forward,pitch,right hip,right knee,right ankle,left hip,left knee,left ankle"
_MEANINGS = {
    "cartpole": {
        "position": ["cart", "pole's cosine", "pole's sine"],
        "velocity": ["cart", "pole"],
    },
    "cheetah": {"position": _CHEETAH.split(",")[1:], "velocity": _CHEETAH.split(",")},
    "hopper": {"position": _HOPPER.split(",")[1:], "velocity": _HOPPER.split(",")},
    "walker": {"velocity": _WALKER.split(",")},
}


def _domain(task: str | None) -> str:
    return canonical(task).partition("-")[0] if task and is_known(task) else ""


def suite_layout(task: str | None, width: int) -> dict[str, int] | None:
    """Return the widths of the arrays that a task's flat observation joins, if they are known."""
    for layout in _LAYOUTS.get(_domain(task), ()):
        pairs = (array.split(":") for array in layout.split())
        widths = {key: int(count) for key, count in pairs}
        if sum(widths.values()) == width:
            return widths
    return None


def meanings(task: str | None, widths: dict[str, int]) -> dict[str, str]:
    """Name the part of the body that each entry of some arrays is about, where that is known."""
    found: dict[str, str] = {}
    for key, parts in _MEANINGS.get(_domain(task), {}).items():
        if widths.get(key) == len(parts):
            found |= zip(entry_names({key: len(parts)}), parts, strict=True)
    return found
