"""llama-server as a router starts a server for each model, and logs their lines among its own."""

import re
from dataclasses import dataclass, field

# From tools/server/server-models.cpp.
_SPAWNED = re.compile(r"spawning server instance with name=.* on port (\d+)")
_ARGUMENT = re.compile(r"\bsrv +\w+:   (.*)")
_FORWARDED = re.compile(r"(?:^|\s)\[ *(\d{2,5})\] (.*)")
_IS_ROUTER = re.compile(r"spawning server instance|^\[\d{5}\] .{0,30}\b(?:srv|slot) ", re.MULTILINE)


@dataclass
class Child:
    arguments: list[str] = field(default_factory=list)  # the first is its program
    lines: list[str] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)  # of those lines, in the router's log


def children_in(log: str) -> list[Child]:
    """Each forwarded line has its server's port in front. A port may be used again later."""
    if not _IS_ROUTER.search(log):
        return []
    children: list[Child] = []
    by_port: dict[str, Child] = {}
    newest, is_listing = Child(), False
    for number, line in enumerate(log.split("\n"), 1):
        if spawned := _SPAWNED.search(line):
            newest = by_port[spawned[1]] = Child()
            children.append(newest)
        elif "spawning server instance with args" in line:
            is_listing = True
            if newest.arguments or not children:  # The line with its port was not pasted.
                newest = Child()
                children.append(newest)
        elif is_listing and (argument := _ARGUMENT.search(line)) and line[0] != "[":
            newest.arguments.append(argument[1].rstrip())
        elif forwarded := _FORWARDED.search(line):
            port = forwarded[1]
            if port not in by_port and port in newest.arguments:
                by_port[port] = newest
            elif port not in by_port:
                by_port[port] = Child()
                children.append(by_port[port])
            by_port[port].lines.append(forwarded[2])
            by_port[port].numbers.append(number)
        elif line.strip():
            is_listing = False
    return children if any(child.lines for child in children) else children[-1:]
