"""A planned command holds only what its program takes, and pastes back to the same answer."""

import json
import re
import shlex

import pytest
from helpers import DATA
from hypothesis import given, settings
from hypothesis import strategies as st

import simulator as sim
from simulator.engines.shells import SHELLS
from simulator.presentation.request import MachineRequest, Request
from simulator.studies.predict import predict_job

ACCEPTED = {
    name: set(flags.split())
    for name, flags in json.loads((DATA / "accepted-flags.json").read_text()).items()
}
ENGINES = ["llama-server", "llama-bench", "ik", "ollama", "koboldcpp", "tensorsharp", "vllm"]
MACHINES = [
    {"gpu": "RTX 3090", "cpu": "7950X", "ram": "64GB"},
    {"gpu": "RTX 3060", "cpu": "14700K", "ram": "32GB", "os": "windows"},
    {"gpu": ["RTX 4060 Ti", "RTX 3060"], "cpu": "5950X", "ram": "96GB"},
    {"unified": "Strix Halo", "ram": "128GB"},
]
STATED = [
    "", "-c 16384", "-ctk q8_0 -ctv q8_0", "-ctk q5_1", "-ub 1024 -b 1024", "-fa off", "-t 6",
    "-nkvo", "-np 2 -c 8192", "--no-mmap", "--no-op-offload", "--swa-full", "--no-repack",
    "--jinja --port 1", "-fmoe", "-ctk f8_e4m3 -ctv f8_e4m3", "--numa distribute", "-ot exps=CPU",
    "-ngl 12",
]  # fmt: skip
FOLDERS = st.text("aZ9 '\\/$%&^()!;,#=\u00e9", max_size=8).map(lambda text: f"C:/m/{text}/")


@st.composite
def plans(draw, engine):
    model = draw(
        st.sampled_from(["gpt-oss-20b:MXFP4", "qwen3.6-35b-a3b:Q4_K_M", "qwen3-30b-a3b:Q8_0"])
    )
    parts, flags = draw(st.sampled_from(MACHINES)), draw(st.sampled_from(STATED)).split()
    if engine not in ("ollama", "vllm"):
        # llama-bench itself takes a comma in a path for a list.
        folder = draw(FOLDERS).replace("," * (engine == "llama-bench"), "")
        flags += ["-m", f"{folder}{model.replace(':', '-')}.gguf"]
    options = {"prompt": 4096} if draw(st.booleans()) else {}
    draft = draw(st.sampled_from([None, None, "mtp", "qwen3-0.6b"]))
    objective = "prefill" if options else "decode"
    shell = draw(st.sampled_from(SHELLS))
    planned = sim.plan(
        model,
        sim.machine(**parts),
        flags,
        engine=engine,
        shell=shell,
        objective=objective,
        draft=draft,
        **options,
    )
    return (
        planned,
        Request(model if engine == "ollama" else None, MachineRequest(parts), options),
        shell,
    )


@pytest.mark.parametrize("engine", ENGINES)
@settings(max_examples=12)
@given(data=st.data())
def test_a_planned_command_is_accepted_and_pastes_back(engine, data):
    planned, request, shell = data.draw(plans(engine))
    if planned.command is None:
        return
    again, best = predict_job(request._replace(command=planned.command).job()), planned.best
    assert again._loaded.job.engine.label == best._loaded.job.engine.label
    assert again._loaded.job.model.location == best._loaded.job.model.location or engine == "vllm"
    assert (again.model, again.memory) == (best.model, best.memory), planned.command
    assert (again.decode, again.prefill) == (best.decode, best.prefill), planned.command
    assert not [w for w in again.warnings if re.search("refuse|nknown flag|no option|kipped", w)]
    if engine in ACCEPTED and shell == "posix":
        used = {
            word for word in shlex.split(planned.command) if re.fullmatch(r"--?[a-z][\w-]*", word)
        }
        assert used <= ACCEPTED[engine], planned.command


@pytest.mark.parametrize(
    ("engine", "flags", "printed"),
    [
        ("koboldcpp", "-ctk q8_0 -ctv q8_0 -ub 1024 -cmoe", "--moecpu --gpulayers 999"),
        ("koboldcpp", "-ctk q8_0 -ctv q8_0 -ub 1024 -cmoe", "--batchsize 1024 --quantkv 1"),
        ("vllm", "-ctk f8_e4m3 -ctv f8_e4m3", "--kv-cache-dtype fp8_e4m3"),
        ("vllm", "--kv-cache-dtype float16", "--kv-cache-dtype auto"),
        ("llama-bench", "--no-repack -fa off", "--repack 0"),
        ("llama-bench", "--no-repack -fa off", "-fa 0"),
        ("ik", "-fa off", "-no-fa"),
    ],
)
def test_values_are_spelled_as_each_program_takes_them(pc, engine, flags, printed):
    assert printed in sim.plan("gpt-oss-20b", pc, flags, engine=engine).command


def test_a_plan_leaves_out_what_the_program_has_no_option_for(pc):
    planned = sim.plan("gpt-oss-20b", pc, "-ctk q5_1", engine="koboldcpp")
    assert planned.best._loaded.schedule.context.key_bits == 16
    assert any("no option for -ctk" in warning for warning in planned.best.warnings)
