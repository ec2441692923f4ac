"""Keep what is derived from an object with that object, for as long as it lives."""

from collections.abc import Callable, Hashable
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

_MOST_KEPT = 256


class Memo(dict[Hashable, Any]):
    def __reduce__(self) -> tuple[type["Memo"], tuple[()]]:
        """A copy or a pickle of its owner starts afresh."""
        return Memo, ()


class HasMemo(Protocol):
    @property
    def memo(self) -> Memo: ...


Owner = TypeVar("Owner", bound=HasMemo)
Value = TypeVar("Value")
Arguments = ParamSpec("Arguments")


def memoised(
    derive: Callable[Concatenate[Owner, Arguments], Value],
) -> Callable[Concatenate[Owner, Arguments], Value]:
    """Arguments after the first are positional and hashable. Callers must not change the result."""

    @wraps(derive)
    def recall(owner: Owner, *arguments: Hashable) -> Any:
        memo, key = owner.memo, (derive, arguments)
        found = memo.get(key, memo)
        if found is memo:
            if len(memo) >= _MOST_KEPT:
                memo.clear()
            found = memo[key] = derive(owner, *arguments)  # type: ignore[arg-type, call-arg]
        return found

    return recall  # type: ignore[return-value]
