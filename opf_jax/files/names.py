"""What the names of checkpoints say: their order, the training step and the seed."""

import re
from collections.abc import Callable, Iterator, Sequence
from decimal import Decimal

_SUFFIX = re.compile(
    r"\.(pt|pth|ckpt|safetensors|npz|msgpack|pkl|pickle|eqx|bin|tar)(\.tar)?$", re.IGNORECASE
)
_GROUPED = r"[1-9]\d{0,2}(?:[_,]\d{3})+(?!\.?\d)"
_EXPONENT = r"\d+(?:\.\d+)?e\+?\d{1,2}(?![a-z\d])"
_ABBREVIATED = r"\d+(?:\.\d+)?[km](?![a-z])"
_NUMBER = rf"(?P<number>{_GROUPED}|{_EXPONENT}|{_ABBREVIATED}|\d+)"
# In nstep3 or max_steps=500, the number is a setting of the run.
_WORD_START = r"(?<![a-z])(?<!\bn[_-])(?<!_n[_-])(?<!max[_-])(?<!multi[_-])"
_STEP_WORD = rf"{_WORD_START}(?:time|env|global|train|total|grad|model|ckpt|checkpoint)?step"
_STEP = re.compile(rf"{_STEP_WORD}(?:num|count)?[_=-]?{_NUMBER}")
_STEPS = re.compile(rf"{_STEP_WORD}s[_=-]?{_NUMBER}")
_OTHER_COUNTS = (
    re.compile(rf"^(?P<number>{_GROUPED}|{_EXPONENT}|\d+)$"),
    re.compile(rf"(?<![a-z\d]){_NUMBER}_steps$"),
    re.compile(rf"{_WORD_START}epochs?[_=-]?(?P<number>{_ABBREVIATED}|\d+)"),
    re.compile(rf"{_WORD_START}(?:iter|iteration|update|checkpoint|ckpt)s?[_=-]?{_NUMBER}"),
)
_OWN_NUMBER = r"(?<![a-zA-Z\d])(?<!seed[_=-])(?<!run[_=-])"
_PLAINLY_GROUPED = re.compile(
    rf"(?:^|(?<=/)|(?<=step[_=-])){_GROUPED}|{_OWN_NUMBER}{_GROUPED}(?<=[_,]000)"
)
_NO_STEP_AFTER = r"(seed|run|trial|\bs|_s|v|(\b|_)n[_-]?steps?)[_=-]?$"
_AFTER_SEED = re.compile(  # as in seed1_100, seed1/gru_100 and seed1/saves/100/model
    r"(?:seed|(?<![a-z])(?:run|trial|s))[_=-]?\d+(?:[_-]|/.*[_-](?=\d+$)|(?:/.*)?/)"
    r"(?P<number>\d+)(?:/\D*)?$",
    re.IGNORECASE,
)
_MULTIPLES = {"k": 1_000, "m": 1_000_000}


def natural(name: str) -> tuple[list[int | str], str]:
    """Return a sort key that puts epoch 9 before epoch 10, and 50_000 before 1_000_000."""
    joined = _PLAINLY_GROUPED.sub(lambda match: re.sub("[_,]", "", match[0]), name)
    pieces = re.split(r"([0-9]+)", joined)  # Text and numbers alternate, beginning with text.
    key = [int(piece) if index % 2 else piece.casefold() for index, piece in enumerate(pieces)]
    return key, name


def without_suffix(name: str) -> str:
    return _SUFFIX.sub("", name)


def _parts(name: str) -> list[str]:
    """Split a name at its folders, with its own part first, and modelStep as model_step."""
    return re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", without_suffix(name)).lower().split("/")[::-1]


def _count(number: str) -> int:
    digits = re.sub("[_,]", "", number.lower())
    return round(Decimal(digits.rstrip("km")) * _MULTIPLES.get(digits[-1], 1))


def _count_in(parts: Sequence[str], *patterns: re.Pattern[str]) -> int | None:
    matches = (pattern.search(part) for part in parts for pattern in patterns)
    return next((_count(match["number"]) for match in matches if match), None)


def step_in_name(name: str) -> int | None:
    """Read the step, or else the epoch, iteration or bare number, of a name or of its folders."""
    own, *folders = _parts(name)
    step = _count_in([own], _STEP, _STEPS, *_OTHER_COUNTS)
    if step is None:
        step = _count_in(folders, _STEP, _STEPS)
    return _count_in(folders, *_OTHER_COUNTS[1:]) if step is None else step


def _numbers_after_seeds(names: Sequence[str]) -> dict[str, int]:
    """Read the bare number that follows a seed, if it tells apart some saves of one seed."""
    found = {name: x for name in names if (x := _AFTER_SEED.search(without_suffix(name)))}
    runs = {(name[: x.start("number")], name[x.end("number") :]) for name, x in found.items()}
    return {name: int(x["number"]) for name, x in found.items() if len(runs) < len(found)}


def steps_in_names(
    names: Sequence[str], in_file: Callable[[str], int | None] = lambda name: None
) -> dict[str, int | None]:
    """Read the steps of a sweep's checkpoints. What a folder's name says comes last.

    Only a folder such as step_100/ stands for its file's own name, where that tells nothing.
    """
    parts = {name: _parts(name) for name in names}
    counts = {name: _count_in(parts[name][:1], _STEP, _STEPS, *_OTHER_COUNTS) for name in names}
    of_folders = {name: _count_in(parts[name][1:], _STEP) for name in names}
    in_own_names = differing_numbers([parts[name][0] for name in names])
    in_whole_names = differing_numbers(names)
    after_seeds = _numbers_after_seeds(names)
    counts_differ = len(set(counts.values()) - {None}) > 1
    folders_differ = len(set(of_folders.values()) - {None}) > 1
    folders_count = not counts_differ and (folders_differ or not in_own_names)
    folders_of_runs = {
        tuple(parts[name][1:])
        for name in names
        if counts[name] is not None or parts[name][0] in in_own_names
    }

    def guesses(name: str) -> Iterator[int | None]:
        own, *folders = parts[name]
        yield _count_in([own], _STEP, _STEPS)
        if folders_count and (folders_differ or counts[name] is None):
            yield of_folders[name]
        yield in_file(name)
        yield counts[name]
        yield in_own_names.get(own)
        if tuple(folders) not in folders_of_runs:  # best.pt did not take all of steps=40000/.
            yield step_in_name(name)
        yield in_whole_names.get(name)
        yield after_seeds.get(name)

    return {name: next((x for x in guesses(name) if x is not None), None) for name in names}


def unit_in_name(name: str, step: int | None) -> str | None:
    """Return the word before a checkpoint's step, such as `epoch` for epoch_3.pt."""
    found = re.finditer(rf"([a-z]+)[_=-]?{_NUMBER}", "/".join(_parts(name)))
    return next((match[1] for match in found if _count(match["number"]) == step), None)


def _differing(names: Sequence[str], number: str) -> dict[str, int]:
    pieces = {name: re.split(f"({number})", name) for name in names if re.search("[0-9]", name)}
    if len({tuple(of_name[::2]) for of_name in pieces.values()}) != 1:
        return {}
    columns = list(zip(*pieces.values(), strict=True))
    differing = [index for index, column in enumerate(columns) if len(set(column)) > 1]
    if len(differing) != 1:
        return {}
    (index,) = differing
    before, after = columns[index - 1][0], columns[index + 1][0]
    if re.search(_NO_STEP_AFTER, before, re.IGNORECASE) or after[:1].isalpha():
        return {}
    return {name: _count(of_name[index]) for name, of_name in pieces.items()}


def differing_numbers(names: Sequence[str]) -> dict[str, int]:
    """Read the one number in which otherwise equal names differ, unless it is a seed or a size."""
    number = rf"{_EXPONENT}|[0-9]+"
    # Without a group such as _000, model_1_100 may as well be step 100 of run 1.
    if any(re.search(r"\d[_,]0\d\d(?!\d)", name) for name in names):
        grouped = rf"{_OWN_NUMBER}(?<!step[_=-]){_GROUPED}|{number}"
        return _differing(names, grouped) or _differing(names, number)
    return _differing(names, number)


def seed_in(path: str) -> str | None:
    """Read the last seed that a path names, as in runs/seed_2/step_100.pt."""
    seeds = re.findall(r"seed[_=-]?(\d+)", path, re.IGNORECASE)
    return str(int(seeds[-1])) if seeds else None
