"""Episodes in a file of named arrays: padded (ours), stable-worldmodel's, or a transition table."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from opf_jax.errors import Flag, InputError
from opf_jax.formats.arrays import check_version, scalar
from opf_jax.formats.recording import RawEpisode, Rows, Source

FORMAT = 1
Arrays = Mapping[str, Any]

_OBS = ("obs", "observations", "observation", "state", "proprio")
_NEXT_OBS = ("next_obs", "next_observations", "next_observation")
_FRAMES = ("pixels", "image", "images")
_ENDS = ["terminals", "timeouts", "dones", "done", "terminations", "truncations", "terminated"]
_ENDS += ["truncated", "terminal", "is_last", "is_terminal"]
_EPISODE_INDEX = ("episode", "episode_idx", "episode_index", "episode_id", "ep_idx")


def _first(arrays: Arrays, *names: str) -> Any:
    return next((arrays[name] for name in names if name in arrays), None)


def _entries(arrays: Arrays, names: Sequence[str], single: str) -> dict[str, Any]:
    """The first of these fields: one array, or a dict stored as `field/key`."""
    for name in names:
        if name in arrays:
            return {single: arrays[name]}
        keys = [key for key in arrays if key.startswith(f"{name}/")]
        if keys:
            return {key.removeprefix(f"{name}/"): arrays[key] for key in keys}
    return {}


def _columns(
    path: Path, arrays: Arrays, obs_keys: Sequence[str] | None
) -> tuple[dict[str, Any], list[Any], Any]:
    obs = _entries(arrays, _OBS, "obs")
    if obs_keys and all(key in arrays for key in obs_keys) and not obs.keys() >= set(obs_keys):
        obs = {key: arrays[key] for key in obs_keys}
    obs |= _entries(arrays, _FRAMES, "pixels")
    actions = list(_entries(arrays, ("action", "actions"), "action").values())
    if not obs or not actions:
        raise InputError(
            f"{path}: episodes need `obs` (or `pixels`) and `action`, but it holds "
            f"{', '.join(list(arrays)[:20]) or 'no arrays'}. Rename them, or name the "
            "observation's arrays with --obs-keys."
        )
    reward = _first(arrays, "reward", "rewards")
    columns = [*obs.values(), *actions, *([] if reward is None else [reward])]
    if any(not column.shape or not column.size for column in columns):
        raise InputError(f"{path}: its observations, actions or rewards are empty.")
    if reward is not None and reward.size not in (len(reward), np.prod(actions[0].shape[:2])):
        raise InputError(
            f"{path}: reward has the shape {reward.shape}; it needs one number a step."
        )
    return obs, actions, reward


def _mismatch(path: Path, columns: tuple, rule: str) -> InputError:
    obs, actions, reward = columns
    shapes = {**obs, "action": actions[0], **({} if reward is None else {"reward": reward})}
    listed = ", ".join(f"{name} {tuple(x.shape)}" for name, x in shapes.items())
    return InputError(f"{path}: its shapes do not fit together ({listed}); {rule}.")


def _padded(path: Path, arrays: Arrays, columns: tuple, aligned: tuple[bool, bool]) -> Source:
    obs, actions, reward = columns
    count, steps = actions[0].shape[:2]
    frames = {tuple(x.shape[:2]) for x in obs.values()}
    others = {tuple(x.shape[:2]) for x in (*actions, *([] if reward is None else [reward]))}
    if others != {(count, steps)} or frames not in ({(count, steps + 1)}, {(count, steps)}):
        raise _mismatch(path, columns, "obs needs (E, T+1, …), action (E, T, A), reward (E, T)")
    extra = frames.pop()[1] - steps
    if not extra and not (aligned[0] and (aligned[1] or reward is None)):
        raise InputError(
            f"{path}: it has as many observations as actions, so it is unclear whether a row's "
            "action and reward leave its observation or arrived at it. Set --action-alignment "
            "and --reward-alignment, each to leaving or arriving."
        )
    length = np.asarray(arrays["length"]) if "length" in arrays else np.full(count, steps)
    whole = length.dtype.kind in "iuf" and np.isin(length, np.arange(steps + 1)).all()
    if length.shape != (count,) or not whole:
        raise InputError(f"{path}: length needs {count} whole numbers between 0 and {steps}.")

    def episode(index: int) -> RawEpisode:
        def rows(array: Any, more: int = 0) -> Rows:
            return Rows(array, 0, int(length[index]) + more, (index,))

        seen = {key: rows(array, extra) for key, array in obs.items()}
        return RawEpisode(
            seen, [rows(x) for x in actions], None if reward is None else rows(reward)
        )

    return Source("padded arrays", count, episode)


def _end_to_end(
    path: Path, layout: str, columns: tuple, starts: np.ndarray, stops: np.ndarray
) -> Source:
    """Episodes that are ranges of rows of equally long columns."""
    obs, actions, reward = columns
    total = len(actions[0])
    if any(
        len(x) != total for x in (*obs.values(), *actions, *([] if reward is None else [reward]))
    ):
        raise _mismatch(path, columns, "the columns of a table need equally many rows")
    if starts.shape != stops.shape or ((starts < 0) | (stops < starts) | (stops > total)).any():
        raise InputError(
            f"{path}: its episodes' offsets and lengths point outside its {total} rows."
        )

    def episode(index: int) -> RawEpisode:
        def rows(array: Any) -> Rows:
            return Rows(array, int(starts[index]), int(stops[index]))

        seen = {key: rows(array) for key, array in obs.items()}
        return RawEpisode(
            seen, [rows(x) for x in actions], None if reward is None else rows(reward)
        )

    return Source(layout, len(starts), episode)


def _stable_worldmodel(path: Path, arrays: Arrays, columns: tuple) -> Source:
    starts, lengths = (np.asarray(arrays[name]).astype(int) for name in ("ep_offset", "ep_len"))
    stops = starts + lengths if starts.shape == lengths.shape else lengths
    source = _end_to_end(path, "stable-worldmodel", columns, starts, stops)
    if columns[2] is not None and np.any(columns[2][0] < -1e18):
        message = (
            "stable-worldmodel 0.0.6 recorded this file, and with parallel environments it stores "
            "0 in place of some rewards; that affects logged_reward_error and the reward probe."
        )
        source = source._replace(flags=(Flag("suspect_rewards", message),))
    return source._replace(reward_alignment="arriving")


def _continues(obs: Arrays, following: Arrays) -> np.ndarray:
    """Whether each row's next observation is the observation of the row after it [N-1]."""
    key = min(following, key=lambda key: obs[key].dtype == np.uint8)  # frames only as a last resort
    keys = (
        [key] if obs[key].dtype == np.uint8 else [k for k in following if obs[k].dtype != np.uint8]
    )
    same = np.ones(len(obs[key]) - 1, bool)
    for key in keys:
        block = max(1, (1 << 22) // int(np.prod(obs[key].shape[1:])))
        for start in range(0, len(same), block):
            stop = min(start + block, len(same))
            close = np.isclose(
                following[key][start:stop], obs[key][start + 1 : stop + 1], 1e-6, 0, True
            )
            same[start:stop] &= close.reshape(stop - start, -1).all(1)
    return same


def _transitions(path: Path, arrays: Arrays, columns: tuple) -> Source:
    obs, total = columns[0], len(columns[1][0])

    def marker(name: str) -> np.ndarray:
        if arrays[name].size != total or len(arrays[name]) != total:
            raise InputError(f"{path}: {name} is {arrays[name].shape}, but there are {total} rows.")
        return np.asarray(arrays[name]).ravel()

    marks = [marker(name)[:-1] != 0 for name in _ENDS if name in arrays]
    marks += [marker(name)[1:] != marker(name)[:-1] for name in _EPISODE_INDEX if name in arrays]
    marks += [marker("is_first")[1:] != 0] if "is_first" in arrays else []
    following = _entries(arrays, _NEXT_OBS, "obs")
    following = {k: x for k, x in following.items() if k in obs and x.shape == obs[k].shape}
    if not marks and not following:
        raise InputError(
            f"{path}: nothing marks where its episodes end. Add `terminals`, `timeouts`, `dones`, "
            "`episode` or `next_obs`; or for one episode, give the arrays a leading axis of 1."
        )
    joined = _continues(obs, following) if following else np.ones(total - 1, bool)
    ends = np.flatnonzero(np.any([*marks, ~joined], axis=0))
    starts, stops = np.r_[0, ends + 1], np.r_[ends + 1, total]
    source = _end_to_end(path, "transition table", columns, starts, stops)
    if "is_first" in arrays:  # DreamerV3's replay
        source = source._replace(reward_alignment="arriving")
    # After an automatic reset, a last row's next observation is the next episode's first.
    resets = np.r_[joined[ends], joined[ends].any()]

    def episode(index: int) -> RawEpisode:
        raw, stop = source.episode(index), int(stops[index])
        if following.keys() != obs.keys() or resets[index]:
            return raw
        return raw._replace(final={key: Rows(x, stop - 1, stop) for key, x in following.items()})

    return source._replace(episode=episode)


def array_source(
    path: Path, arrays: Arrays, obs_keys: Sequence[str] | None, aligned: tuple[bool, bool]
) -> Source:
    """Tell the layout by content. `aligned` says whether the user set each alignment."""
    check_version(arrays, path, FORMAT)
    columns = obs, actions, reward = _columns(path, arrays, obs_keys)
    first = next(iter(obs.values()))
    by_reward = reward is not None and reward.size > len(reward)
    longer = (
        min(len(first.shape), len(actions[0].shape)) > 1
        and first.shape[1] == actions[0].shape[1] + 1
    )
    marked = any(name in arrays for name in (*_ENDS, *_EPISODE_INDEX, *_NEXT_OBS, "is_first"))
    if "ep_len" in arrays and "ep_offset" in arrays:
        source = _stable_worldmodel(path, arrays, columns)
    elif len(actions[0].shape) > 2 or by_reward or (longer and len(first.shape) > 2 and not marked):
        if (
            any(np.any(arrays[name][:, :-1]) for name in _ENDS if name in arrays)
            and "length" not in arrays
        ):
            raise InputError(
                f"{path}: its done flags end episodes in the middle of a row. Add `length`, or cut "
                "batched rollouts with Episodes.from_time_major."
            )
        source = _padded(path, arrays, columns, aligned)
    else:
        source = _transitions(path, arrays, columns)
    task, repeat, policy = (scalar(arrays, name) for name in ("task", "action_repeat", "policy"))
    return source._replace(
        task=task if isinstance(task, str) else None, action_repeat=repeat, policy=policy
    )
