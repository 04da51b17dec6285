"""The order in which dm_control lists the entries of an observation, and a flat one joins them."""

from collections.abc import Iterable

from opf_jax.data.tasks import canonical

# The domains that are missing here have their entries in alphabetical order.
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


def in_suite_order(task: str, entries: Iterable[str]) -> list[str] | None:
    """Order the entries of a task of the suite, unless one of them is not the suite's."""
    domain, _, _ = canonical(task).partition("-")
    names = sorted(entries)
    order = _ORDERS[domain].split() if domain in _ORDERS else names
    return sorted(names, key=order.index) if set(names) <= set(order) else None
