"""The old names of an engine's members, until their uses are gone."""

from typing import Any


def attribute(engine: Any, name: str) -> Any:
    from importlib import import_module

    notes, limits = (import_module(f"simulator.engines.{n}") for n in ("notes", "limits"))
    about, takes, syntax = engine.about, engine.takes, engine.syntax
    old = {
        "basis": str(about.basis or ""),
        "has_command": bool(about.program),
        "warnings": import_module("simulator.engines.scheduling").engine_warnings,
        "has_rpc": takes.rpc,
        "own_flags": syntax.flags,
        "how_to_see_layers": "`ollama ps` shows the CPU's share."
        if about.status_command
        else "Its log says how many layers were offloaded.",
        "in_words": lambda w, shell: str(notes.Arguments(tuple(w), shell, syntax.has_parameters)),
        "leaves_layers_open": lambda settings: takes.layers and settings.leaves_layers_open,
        "can_fit": lambda settings: takes.fit and settings.allows_fit,
        "all_on_gpus": lambda settings: settings.all_on_gpus(),
        "check": lambda model, settings: limits.check_supported(engine, model, settings),
    }
    if name in old:
        return old[name]
    if name.startswith("takes_"):
        return getattr(takes, name.removeprefix("takes_"))
    return getattr(about if hasattr(about, name) else syntax, name)
