"""The former names of `store.cached_per_object`."""

from simulator.domain.store import cached_per_object

Memo = dict[object, object]
memoised = cached_per_object
