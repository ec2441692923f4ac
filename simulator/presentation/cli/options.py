"""Several commands share these options."""

from collections.abc import Callable
from typing import Any, TypeAlias

import click

from simulator.engines.shells import SHELLS

Decorator: TypeAlias = Callable[[Any], Any]


def together(*decorators: Decorator) -> Decorator:
    def apply(command: Any) -> Any:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return apply


format_options = together(
    click.option("--json", "as_json", is_flag=True, help="Print JSON instead of tables."),
    click.option("--markdown", is_flag=True, help="Print Markdown, to post on a forum."),
    click.option("--details", is_flag=True, help="Also print what the short answer leaves out."),
)
output_options = together(
    format_options, click.option("--html", metavar="FILE", help="Also write a page with pictures.")
)
calibration_option = click.option(
    "--calibration", metavar="FILE", help="Corrections from `calibrate`."
)
rig_option = click.option("--rig", metavar="NAME", help="The machine's name in a calibration file.")
part_options = together(
    click.option("--gpu", multiple=True, metavar="NAME", help="A card; repeat it for several."),
    click.option("--cpu", metavar="NAME", help="Such as 7950X."),
    click.option("--ram", metavar="TEXT", help="Such as '2x32GB DDR5-6000'."),
    click.option("--unified", metavar="NAME", help="A unified-memory machine, such as 'M4 Max'."),
    click.option("--drive", metavar="NAME", help="The drive, or several: '4x NVMe'."),
    click.option("--pcie", metavar="LINK", help="The slot: 4.0x8, oculink or thunderbolt."),
    click.option("--network", metavar="NAME", help="To the servers of --rpc: 10GbE, USB4..."),
    click.option("--os", metavar="NAME", help="linux (default), windows, wsl or macos."),
    click.option("--backend", metavar="NAME", help="cuda, rocm, vulkan, metal, sycl or cpu."),
    click.option(
        "--set",
        "figures",
        multiple=True,
        metavar="NAME=VALUE",
        help="Override a figure, such as ram_gbs=70.",
    ),
)
machine_options = together(
    click.option("--machine", metavar="FILE", help="A machine file."), part_options
)
engine_option = click.option(
    "--engine", metavar="NAME", help="llama-server (default); see `list engines`."
)
build_option = click.option(
    "--build", metavar="BUILD", help="Such as b9222 or 2026-05; a current one by default."
)
depth_options = together(
    click.option("--depth", metavar="TOKENS", help="Tokens already in the cache.  [default: 0]"),
    click.option("--prompt", metavar="TOKENS", help="The prompt's length.  [default: 512]"),
)
like_option = click.option(
    "--like", metavar="MODEL", help="What a model such as 200B-A8B is shaped like."
)
routing_option = click.option(
    "--routing",
    metavar="SOURCE",
    help="A trace (.npz), counts (imatrix or CSV), uniform or zipf:S.  [default: the model's own]",
)
expert_options = together(
    routing_option,
    click.option(
        "--hot-experts", metavar="SHARE", help="Keep this share of the experts in RAM in VRAM: 25%."
    ),
    click.option("--expert-policy", metavar="NAME", help="static (default), lru, lfu or oracle."),
    click.option(
        "--expert-miss", metavar="WHERE", help="Other experts run on the cpu (default), or upload."
    ),
    click.option("--prefetch", metavar="SHARE", help="The share of those uploads that is hidden."),
)
workload_options = together(
    build_option,
    depth_options,
    click.option(
        "--workload",
        metavar="NAME",
        help="chat, agent or document; or as in agent:opening=8k,turns=5,prompt=500,reply=200.",
    ),
    click.option("--users", metavar="N", help="So many people run the workload at once."),
    like_option,
    click.option("--parallel", metavar="N", help="Sequences decoded at once.  [default: 1]"),
    calibration_option,
    rig_option,
    click.option(
        "--draft", metavar="MODEL", help="Speculate with this draft model, or with 'mtp'."
    ),
    click.option("--draft-tokens", metavar="N", help="Tokens drafted a step.  [default: 3]"),
    click.option(
        "--acceptance", metavar="SHARE", help="Chance that a drafted token stands.  [default: 0.7]"
    ),
    click.option(
        "--reported-acceptance", metavar="SHARE", help="The same as an engine's log reports it."
    ),
    click.option(
        "--cache-bits", metavar="BITS", help="Bits per cached value, for a fork's cache type."
    ),
    click.option("--projector-mib", metavar="MIB", help="VRAM for a vision projector."),
    click.option("--reserve-mib", metavar="MIB", help="VRAM kept for other programs."),
    expert_options,
)
file_size_option = click.option(
    "--file-gib", type=float, metavar="GIB", help="A catalogue model's file size, if it differs."
)
pasted_options = together(
    click.option("--command", metavar="TEXT", help="A whole pasted command, in place of flags."),
    click.option(
        "--command-file",
        metavar="FILE",
        help="The same from a script or a config file; - is stdin.",
    ),
    click.option(
        "--entry", metavar="NAME", help="Which of its commands; `predict` also takes all."
    ),
)
job_options = together(
    click.argument("model", required=False),
    machine_options,
    engine_option,
    workload_options,
    file_size_option,
    pasted_options,
)
place_option = click.option(
    "--place",
    multiple=True,
    metavar="WHAT[:BLOCKS]=WHERE",
    help="Place by hand, as in experts:0-11=nvme; repeat it. WHAT is experts, shared_experts, ffn, "
    "attention, embeddings, output, cache, all or /pattern/. WHERE is gpu, gpu1..., ram, stream, "
    "shared, nvme or a tier's name.",
)
objective_options = together(
    click.option(
        "--objective",
        type=click.Choice(["decode", "prefill", "request"]),
        help="What to make fastest, in place of a workload.  [default: the chat workload]",
    ),
    click.option(
        "--reply", metavar="TOKENS", help="The reply's length in a request.  [default: 256]"
    ),
)
task_option = click.option(
    "--task",
    default="general",
    metavar="NAME",
    help="What to rate models for: general (the default), coding or agent.",
)
margin_option = click.option(
    "--margin", metavar="MIB", help="Free VRAM to leave on each card.  [default: 1024]"
)
shell_option = click.option("--shell", type=click.Choice(SHELLS), help="How to quote the command.")
