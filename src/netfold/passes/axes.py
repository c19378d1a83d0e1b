"""Following axes through a reshape."""

from __future__ import annotations

from typing import TypeAlias

from netfold.ir import Dim, Shape, dims

Group: TypeAlias = tuple[list[int], list[int]]


def reshape_groups(before: Shape, after: Shape) -> list[Group] | None:
    """The shortest runs of axes that hold the same elements before and after a reshape, if that is provable.

    Axes of size 1 are in no run. From [2, 3, 1, 20] to [6, 4, 5], they are ([0, 1], [0]) and ([3], [1, 2]).
    """
    if 0 in before or 0 in after:
        return None
    old, new = ([axis for axis, size in enumerate(shape) if size != 1] for shape in (before, after))
    groups: list[Group] = []
    while old or new:
        ends = {dims.product(after[axis] for axis in new[:count]): count for count in range(len(new), 0, -1)}
        products = ((count, dims.product(before[axis] for axis in old[:count])) for count in range(1, len(old) + 1))
        taken, given = next(((count, ends[size]) for count, size in products if size in ends), (0, 0))
        if not taken:
            return None
        groups.append((old[:taken], new[:given]))
        old, new = old[taken:], new[given:]
    return groups


def reshaped_compactly(compact: Shape, before: Shape, after: Shape) -> Shape | None:
    """The shape to give `compact`, so that broadcasting it to `after` equals broadcasting to `before` and reshaping."""
    result: list[Dim] = [1] * len(after)
    if all(size == 1 for size in compact):
        return tuple(result)
    groups = reshape_groups(before, after)
    if groups is None:
        return None
    for old, new in groups:
        repeated = {compact[axis] == 1 for axis in old}
        if len(repeated) > 1:
            return None
        if False in repeated:
            for axis in new:
                result[axis] = after[axis]
    return tuple(result)


def order_before_reshape(before: Shape, after: Shape, order: tuple[int, ...]) -> tuple[int, ...] | None:
    """The transpose of `before` that arranges the elements as `order` does after the reshape, if there is one."""
    groups = reshape_groups(before, after)
    if groups is None:
        return None
    moved = [axis for axis in order if after[axis] != 1]
    groups.sort(key=lambda group: moved.index(group[1][0]))
    if moved != [axis for _, new in groups for axis in new]:
        return None
    sources = iter([axis for old, _ in groups for axis in old])
    return tuple(axis if size == 1 else next(sources) for axis, size in enumerate(before))
