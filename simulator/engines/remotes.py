"""A machine together with exactly the other computers that an engine is connected to."""

from dataclasses import replace

from simulator.domain.machine import MAX_GPUS, Machine, Network
from simulator.engines import notes
from simulator.errors import InputError

_TYPICAL_NETWORK = Network("2.5GbE", 2.5 / 8)


def connected(machine: Machine, count: int) -> Machine:
    """Keep the first `count` described computers. If there are none, add so many like this one."""
    if not count:
        return replace(machine, remotes=()) if machine.remotes else machine
    remotes, assumed = machine.remotes[:count], dict(machine.assumed)
    if not remotes or "remote" in assumed:
        if remotes and remotes[0].gpus is machine.gpus and remotes[0].ram is machine.ram:
            return machine
        remotes = (replace(machine, remotes=()),) * count
        assumed["remote"] = notes.LikeRemotes()
    elif len(remotes) < count:
        raise InputError(
            f"--rpc names {count} servers, but the machine has {len(remotes)} [[remote]] "
            "computer(s); describe each one, or none"
        )
    elif len(machine.remotes) == count and machine.network:
        return _checked(machine)
    if machine.network is None:
        assumed["network"] = notes.TypicalNetwork(_TYPICAL_NETWORK.name)
    network = machine.network or _TYPICAL_NETWORK
    return _checked(replace(machine, remotes=remotes, network=network, assumed=assumed))


def _checked(machine: Machine) -> Machine:
    if len(machine.all_gpus) > MAX_GPUS:
        raise InputError(f"{len(machine.all_gpus)} GPUs is over the limit of {MAX_GPUS}")
    if any(not remote.gpus and not remote.ram.size_gib for remote in machine.remotes):
        raise InputError("an RPC server without a GPU offers its RAM, so give the size of that")
    return machine
