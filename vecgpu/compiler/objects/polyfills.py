"""Python that is compiled in place of a builtin, where that needs a loop at run time.

`x in (y,)` is equality as containers test it, and `x in {y}` as sets and dicts do.
"""

from typing import Any


def contains(items: Any, wanted: Any, by_hash: bool) -> bool:
    for item in items:  # noqa: SIM110
        if wanted in ({item} if by_hash else (item,)):
            return True
    return False


def find_member(items: Any, wanted: Any, in_pairs: bool = False) -> int:
    for at in range(len(items)):
        if wanted in {items[at][0] if in_pairs else items[at]}:
            return at
    return -1


def index(items: Any, wanted: Any) -> int:
    for at in range(len(items)):
        if wanted in (items[at],):
            return at
    raise ValueError("the item is not there")


def count(items: Any, wanted: Any) -> int:
    found = 0
    for item in items:
        found += wanted in (item,)
    return found


def equal(a: Any, b: Any) -> bool:
    if len(a) != len(b):
        return False
    for at in range(len(b)):  # noqa: SIM110
        if a[at] not in (b[at],):
            return False
    return True


def repeated(items: Any, times: Any) -> Any:
    return [item for _ in range(times) for item in items]


def total(items: Any, result: Any) -> Any:
    for item in items:
        result = result + item
    return result


def verdict(items: Any, decisive: bool) -> bool:
    """`any`, if it is a true item that is decisive; `all`, if it is a false one."""
    for item in items:
        if item if decisive else not item:
            return decisive
    return not decisive


def first(items: Any, default: Any) -> Any:
    for item in items:
        return item
    if not default:
        raise StopIteration
    return default[0]


def extreme(items: Any, key: Any, is_max: bool, default: Any) -> Any:
    best = None
    for item in items:
        score = item if key is None else key(item)
        if best is None or (score > best[0] if is_max else score < best[0]):
            best = score, item
    if best is not None:
        return best[1]
    if not default:
        raise ValueError("min() or max() of an empty sequence")
    return default[0]


def total_in_any_order(items: Any, result: Any, checked: Any) -> Any:
    result = checked(result)
    for item in items:
        result = result + checked(item)
    return result


def verdict_in_any_order(items: Any, decisive: bool) -> bool:
    is_decided = False
    for item in items:
        is_decided |= bool(item) == decisive
    return is_decided == decisive


def extreme_in_any_order(items: Any, beats: Any, are_unlike: Any, doubt: Any) -> Any:
    best: Any = ()
    is_tied = False
    for item in items:
        if not best or beats(item, best[0]):
            best, is_tied = (item,), False
        elif are_unlike(item, best[0]) and not beats(best[0], item):
            doubt(item != best[0])  # they have no order, as with a NaN
            is_tied = True
    doubt(is_tied)
    return best


def mark_again(array: Any, key: Any, mark: Any, doubt: Any) -> None:
    """This changes something only if marks that overlap disagree."""
    before = array[key].copy()
    array[key] = mark
    doubt((array[key] != before).any())


def ordered(items: Any, key: Any, reverse: Any, precedes: Any) -> Any:
    """A stable insertion sort, of positions."""
    keys = items if key is None else [key(item) for item in items]
    order = [at for at, _ in enumerate(items)]
    for new in range(1, len(order)):
        at = new
        while at:
            old = order[at - 1]
            if not (precedes(keys[old], keys[new]) if reverse else precedes(keys[new], keys[old])):
                break
            order[at] = old
            at -= 1
        order[at] = new
    return [items[at] for at in order]


def rotated(items: Any, steps: Any) -> Any:
    cut = len(items) - steps % len(items) if items else 0
    return [items[(at + cut) % len(items)] for at in range(len(items))]


def tally(counts: Any, items: Any) -> None:
    for item in items:
        counts[item] += 1


def add_counts(counts: Any, more: Any) -> None:
    is_empty = not counts  # then the values are taken as they are
    for item, count in list(more.items()):
        counts[item] = count if is_empty else count + counts.get(item, 0)


# Each gets two sets, and their members as lists.


def union(a: Any, in_a: Any, b: Any, in_b: Any) -> Any:
    return set(list(in_a) + list(in_b))


def intersection(a: Any, in_a: Any, b: Any, in_b: Any) -> Any:
    # Of two equal items with different types, Python keeps the smaller set's.
    return found_in(in_a, b) if len(a) < len(b) else found_in(in_b, a)


def found_in(items: Any, members: Any) -> Any:
    return {item for item in items if item in members}


def difference(a: Any, in_a: Any, b: Any, in_b: Any) -> Any:
    return {item for item in in_a if item not in b}


def symmetric_difference(a: Any, in_a: Any, b: Any, in_b: Any) -> Any:
    return (a - b) | (b - a)


def is_subset(a: Any, in_a: Any, b: Any, in_b: Any) -> bool:
    return all(item in b for item in in_a)


def is_superset(a: Any, in_a: Any, b: Any, in_b: Any) -> bool:
    return all(item in a for item in in_b)


def same_members(a: Any, in_a: Any, b: Any, in_b: Any) -> bool:
    return len(a) == len(b) and all(item in b for item in in_a)


def other_members(a: Any, in_a: Any, b: Any, in_b: Any) -> bool:
    return not a == b  # noqa: SIM201


def merged(a: Any, b: Any) -> Any:
    return {**a, **b}


def same_entries(a: Any, b: Any) -> bool:
    return len(a) == len(b) and all(key in b and value in (b[key],) for key, value in a.items())


def same_in_order(a: Any, b: Any) -> bool:
    return same_entries(a, b) and list(a) == list(b)
