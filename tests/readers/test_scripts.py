"""Scripts and configurations that hold a command: what is filled in, and what is refused."""

import json

import pytest
from helpers import PC

import simulator as sim
from simulator.presentation.request import Request
from simulator.presentation.wording import sentence
from simulator.readers.pasted.command import read_command

FILE = "gpt-oss-20b-mxfp4.gguf"
RUN = f"llama-server -m {FILE} -ngl 99"
EXE = rf"llama-server.exe -m D:\w\{FILE} -ngl 99"
ALL = f"{RUN} -ncmoe 7 -c 8192"

# Each of these gives -ngl 99 -ncmoe 7 -c 8192, and no warning.
BASH = {
    "options loop": f"""#!/usr/bin/env bash
set -euo pipefail
HERE="$(cd "$(dirname "${{BASH_SOURCE[0]}}")" && pwd)"
N=7 C=8192
usage() {{
  cat <<EOF
Runs llama-server -c 1 for you. It's simple.
EOF
}}
while [[ $# -gt 0 ]]; do
  case "$1" in
    -c|--ctx) C="$2"; shift 2;;
    *) usage; exit 1;;
  esac
done
[ -x "$HERE/llama-server" ] || {{ echo "can't find it" >&2; exit 1; }}
exec "$HERE/llama-server" -m "$HERE/{FILE}" -ngl 99 -ncmoe "$N" -c "$C" "$@"
""",
    "case": 'P="${1:-long}"\ncase $P in\n short) C=1;;\n long|l) C=8192 N=7;;\n'
    f" *) exit 1;;\nesac\n{RUN} -ncmoe $N -c $C",
    "function": f'go() {{\n local n=$1\n shift\n {RUN} -ncmoe "$n" "$@"\n}}\ngo 7 -c 8192',
    "function never called": f"serve() {{\n  {ALL}\n}}",
    "only with an argument": f'if [ "$1" = start ]; then\n  {ALL}\nelse\n  echo no\nfi',
    "chains": f'A=1 && C=8192 && [ "$A" = 2 ] && N=1 || N=7\n{RUN} -ncmoe $N -c $C',
    "alias": f"alias serve='{ALL}'",
    "guards": '[ -z "$C" ] && C=8192\n[[ -n $BIG ]] && C=1\n[ "$N" ] || N=7\n'
    f"{RUN} -ncmoe $N -c $C",
    "elif": 'G=24\nif (( G > 30 )); then N=0; elif [ "$G" -ge 20 ]; then N=7; else N=9; fi\n'
    f"{RUN} -ncmoe $N -c 8192",
    "true switch": f'ON=true\nA=(-c 8192)\nif $ON; then A+=(-ncmoe 7); fi\n{RUN} "${{A[@]}}"',
    "table": f'declare -A N=([a]=1 [b]=7)\nK=b\n{RUN} -ncmoe "${{N[$K]}}" -c 8192',
    "eval": f'CMD="{RUN}"\nCMD+=" -ncmoe 7"\nCMD="$CMD -c 8192"\necho "$CMD"\neval "$CMD"',
    "here-document": f"read -r -d '' A <<EOF\n-ncmoe 7\n-c 8192\nEOF\n{RUN} $A",
    "written unit": f"tee a.service <<EOF\n[Service]\nExecStart={ALL}\nEOF\nsystemctl start a",
    "ssh": f'C=8192\nssh box "cd llama && ./{RUN} -ncmoe 7 -c $C"',
    "restarting": f"while true; do\n  {ALL} --port $(cat port) 2>&1 | tee -a log\n  sleep 5\ndone",
    "exec in a container": f"docker exec -it llama-server {ALL}",
    "other programs": f"journalctl -u llama-server -n 50\nhead -n 5 a\n{ALL}\nnvidia-smi -d MEMORY",
    "post": f"I tried -ngl 50 but it's slow (I don't know why).\n\n```\n{ALL}\n```\nAny ideas?",
    "inline": f"I run `{ALL}` and it doesn't fit.",
    "prose": f"if it helps, I'm running this (on Arch):\n\n{ALL}\n\nfor some reason it's slow",
    "log below": f"{ALL}\nggml_cuda_init: found 1 CUDA devices:\n  Device 0: RTX 3090 (sm_86)",
    "dockerfile": "FROM ghcr.io/ggml-org/llama.cpp:server\nENV LLAMA_ARG_N_CPU_MOE=7\n"
    f'ENTRYPOINT ["/app/llama-server", "-m", "{FILE}"]\nCMD ["-ngl", "99", "-c", "8192"]',
    "dockerfile's lines": "FROM llama.cpp:server\nENV LLAMA_ARG_N_CPU_MOE=7\n"
    f'CMD ["-m", "{FILE}", \\\n  "-ngl", "99", "-c", "8192"]',
    "expansions side by side": f'A="{RUN} -ncmoe 7"\nB="-c"\nC=8192\neval "$A ${{B}} $C"',
    "quoted post": f"> ```shell-session\n> {RUN} \\\n>  -ncmoe 7 -c 8192\n> ```\nTried -ub 64?",
    "forum's escapes": f'{RUN} \\\\\n\n\\-ncmoe 7 \\\\\n\n\\-c 8192 --alias "a"',
    "local": f"C=8192\nf() {{ local C=1; N=7; }}\nf\n{RUN} -ncmoe $N -c $C",
    "subshell": f"C=8192\n( C=1; echo $C )\n( {RUN} -ncmoe 7 -c $C )",
    "indented document": f'N="-ncmoe 7"\nread -d "" A <<EOF\n  $N\n  -c 8192\nEOF\n{RUN} $A',
    "one program": f"./llama serve -m {FILE} -ngl 99 -ncmoe 7 -c 8192",
}
POWERSHELL = {
    "switch parameter": f"""[CmdletBinding()]
param(
    [ValidateSet("a", "b")][string]$Mode = "b",
    [switch]$AllOnCpu
)
<# It's a .\\llama-server.exe -c 1 #>
$ErrorActionPreference = 'Stop'
$a = @("-m", "$PSScriptRoot\\{FILE}", "-ngl", 99)
if ($AllOnCpu) {{ $a += "--cpu-moe" }} else {{ $a += @("-ncmoe", 7) }}
switch ($Mode) {{
    "a" {{ $c = 1 }}
    default {{ $c = 8KB }}
}}
if (-not (Test-Path .\\llama-server.exe)) {{ throw "missing" }}
& .\\llama-server.exe @a -c $c
""",
    "equals": f"$n = 7\n$d = 'D:\\w'\n.\\llama-server.exe -m $d\\{FILE} -ngl 99 --n-cpu-moe=$n "
    "--ctx-size=8192 -ts 1,0",
    "if as a value": "$c = if ($env:C) { $env:C } else { 8192 }\n"
    f".\\{EXE} -ncmoe (3 + 4) -c $c",
    "function": f"function Go([int]$N = 1, $C = 8192) {{\n  .\\{EXE} -ncmoe $N -c $C\n}}\nGo -N 7",
    "tables": "$all = @{ big = @{ N = 7 }; small = @{ N = 1 } }\n$p = $all['big']\n"
    f'.\\{EXE} -ncmoe "$($p.N)" -c 8192',
    "one string": "$c = 8192\nStart-Process -NoNewWindow .\\llama-server.exe "
    f'"-m `"D:\\a b\\{FILE}`" -ngl 99 -ncmoe 7 -c $c"',
    "list": "$a = [System.Collections.Generic.List[string]]::new()\n$a.Add('-ncmoe')\n$a.Add('7')\n"
    f"$a.AddRange(@('-c', '8192'))\n& .\\{EXE} $a",
    "try": f"$N = 7\ntry {{\n  & .\\{EXE} `\n   -ncmoe $n ` # why\n   -c 8192 2>&1 | tee log\n}}"
    " finally { Pop-Location }",
    "key added": f"$a = @('-c', 8192)\n$a += '--api-key'\n$a += 'k'\n.\\{EXE} -ncmoe 7 @a",
    "added to": f'$args = @("-c")\n$args += 8192\n$s = "-ncmoe"\n$s += " 7"\n.\\{EXE} $args $s',
    "relative": f"$N = 7\n./llama-server -m ..\\w\\{FILE} -ngl 99 -ncmoe $N -c 8192 --temp .6 "
    "--top-k -1",
}
CMD = {
    "delayed": "@echo off\nsetlocal EnableDelayedExpansion\nset A=-ncmoe 7\n"
    f'set "A=!A! -c 8192"\n{EXE} !A! %*',
    "blocks": '@echo off\nset MODE=Long\nif /i "%MODE%"=="long" (\n  set C=8192\n) else (\n'
    "  set C=1\n)\nif not exist a.txt (echo It's gone & exit /b 1)\n"
    f'start "LLM" /high {EXE} -ncmoe 7 -c %C%',
    "argument": f'@echo off\nset N=%~1\nif "%N%"=="" set N=7\n:again\n{EXE} -ncmoe %N% -c 8192\n'
    "goto again",
    "jumps": '@echo off\nset P=b\nif "%P%"=="b" goto b\nset N=1\ngoto run\n:b\nset N=7\n'
    f"goto run\nset N=2\n:run\n{EXE} -ncmoe %N% -c 8192",
    "folder": f'@echo off\nset /a "C=8*1024"\n"%~dp0llama-server.exe" -m "%~dp0{FILE}" ^\n'
    " -ngl 99 ^\n -ncmoe 7 -c %c% >log.txt 2>&1",
}
POD = "apiVersion: v1\nkind: Pod\nspec:\n  containers:\n  - name: a\n    image: llama.cpp:server\n"
CONFIGS = {
    "pod's script": f'{POD}    command: ["/bin/sh", "-c"]\n    args:\n    - |\n      set -e\n'
    f"      exec {RUN} \\\n        -ncmoe $N -c $(C)\n"
    '    env:\n    - {name: N, value: "7"}\n    - {name: C, value: "8192"}',
    "pod's variables": f"{POD}    envFrom:\n    - configMapRef: {{name: m}}\n    env:\n"
    f"    - {{name: LLAMA_ARG_MODEL, value: {FILE}}}\n  initContainers:\n  - name: b\n"
    "    image: busybox\n    command: [sleep, -t, 1]\n---\nkind: ConfigMap\nmetadata: {name: m}\n"
    "data:\n  LLAMA_ARG_N_GPU_LAYERS: '99'\n  LLAMA_ARG_N_CPU_MOE: '7'\n"
    "  LLAMA_ARG_CTX_SIZE: '8192'",
    "compose merge": "x-base: &base\n  image: llama.cpp:server\n  environment:\n"
    f"    LLAMA_ARG_N_CPU_MOE: 7\nservices:\n  a:\n    <<: *base\n    command: -m {FILE} -ngl 99 "
    "-c ${C:-8192}\n    healthcheck:\n      test: curl -f localhost",
    "compose shell": f"services:\n  a:\n    command: sh -c 'C=8192; {RUN} -ncmoe 7 -c $$C'",
    "ansible": f"- hosts: all\n  tasks:\n    - name: start\n      shell: cd /opt && {ALL}",
    "package.json": json.dumps({"scripts": {"llm": ALL, "test": "jest -c a"}}, indent="\t"),
    "task": json.dumps({"tasks": [{"command": "llama-server", "args": ALL.split()[1:]}]}),
    "quadlet": f"[Container]\nImage=llama.cpp:server\nExec=-m {FILE} -ngl 99 \\\n# why\n -ncmoe 7\n"
    "Environment=LLAMA_ARG_CTX_SIZE=8192",
    "macros": "macros:\n  ctx: 1\n  args: -c ${ctx}\n  n: 7\nbase: &base\n"
    "  env: ['LLAMA_ARG_N_CPU_MOE=${n}']\n"
    "models:\n  gpt-oss-20b-mxfp4:\n    <<: *base\n    macros: {ctx: 8192}\n"
    "    cmd: llama-server --port ${PORT} -m ${MODEL_ID}.gguf -ngl 99 ${args}",
    "list of keys": f"apiKeys:\n  # ours\n  - a\n\n  # new\n  - b\nmodels:\n  a:\n    cmd: {ALL}",
    "nix swap": f"""{{ pkgs, lib, ... }}:
let
  server = lib.getExe' pkgs.llama-cpp "llama-server"; # it's ours
  sizes = {{ ctx = 8192; }};
in {{
  services.llama-swap = {{
    enable = true;
    settings.models."a" = {{
      cmd = ''
        ${{server}} --port ''${{PORT}}
        -m /w/{FILE} -ngl 99
        -ncmoe 7 -c ${{toString sizes.ctx}}
      '';
    }};
  }};
}}""",
    "nix lists": f"let n = 7; in {{\n  services.llama-cpp.model = /w/{FILE};\n"
    '  services.llama-cpp.extraFlags = [ "-ngl" "99" ] ++ [ "-ncmoe" (toString n) "-c" "8192" ];\n'
    "}",
    "nix key": f'{{\n  services.llama-cpp.model = "{FILE}";\n  services.llama-cpp.extraFlags = '
    '[ "--api-key" cfg.key "-ngl" "99" "-ncmoe" "7" "-c" "8192" ];\n}',
    "nix settings": "let ctx-size = 8 * 1024; in {\n  services.llama-cpp.settings = {\n"
    f'    inherit ctx-size;\n    model = "{FILE}"; ngl = 99; n-cpu-moe = 7; jinja = true;\n'
    "  };\n}",
    "nix unit": "{ pkgs, ... }: {\n  systemd.services.a = {\n"
    '    environment.LLAMA_ARG_N_CPU_MOE = "7";\n'
    '    serviceConfig = {\n      ExecStart = lib.concatStringsSep " " [\n'
    f'        "${{pkgs.llama-cpp}}/bin/llama-server"\n        "-m {FILE}" "-ngl 99" "-c 8192"\n'
    "      ];\n    };\n  };\n}",
    "nix container": "{\n  virtualisation.oci-containers.containers.a = {\n"
    '    image = "llama.cpp:server";\n'
    f'    cmd = [ "-m" "{FILE}" "-ngl" "99" "-ncmoe" "7" "-c" "8192" ];\n  }};\n}}',
}
READ = {
    f"{kind} {name}": text
    for kind, texts in {"bash": BASH, "ps": POWERSHELL, "cmd": CMD, "config": CONFIGS}.items()
    for name, text in texts.items()
}


@pytest.mark.parametrize("name", READ)
def test_literal_values_are_filled_in(name):
    for text in (READ[name], READ[name].replace("\n", "\r\n")):
        pasted = read_command(text)
        settings = pasted.flags.settings
        assert (pasted.gaps, list(map(sentence, pasted.flags.warnings))) == ((), [])
        assert [(rule.flag, rule.end_block) for rule in settings.overrides] == [("-ncmoe", 7)]
        assert (settings.n_gpu_layers, settings.ctx) == (99, 8192)
        assert pasted.model_path.endswith(FILE)


@pytest.mark.parametrize(
    "text",
    [
        f'R=""\nfor i in {{0..2}}; do R+="${{R:+|}}$i"; done\n{RUN} -ot "blk\\.($R)\\.ffn=CPU"',
        f'B=(0 1 2)\nR=$(IFS="|"; echo "${{B[*]}}")\n{RUN} -ot "blk\\.($R)\\.ffn=CPU"',
        f"N=3\n{RUN} -ot \"blk\\.($(seq -s '|' 0 $((N - 1))))\\.ffn=CPU\"",
        f"$r = (0..2) -join '|'\n.\\{EXE} -ot \"blk\\.($r)\\.ffn=CPU\"",
        f"{RUN} -ot blk\\\\.(0|1|2)\\\\.ffn=CPU",
        f"@echo off\n{EXE} -ot blk\\.(0^|1^|2)\\.ffn=CPU",
    ],
)
def test_a_pattern_is_put_together(text):
    (rule,) = read_command(text).flags.settings.overrides
    assert rule.pattern == r"blk\.(0|1|2)\.ffn"


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (f"N=$(./layers.py --free)\n{RUN} -ncmoe $N", r"-ncmoe: \$\(./layers.py --free\) cannot"),
        (f"{RUN} -c $CTX", r"-c: \$CTX is not set"),
        (f"{RUN} --jinja $(cat flags.txt)", r"\$\(cat flags.txt\).*paste the flags"),
        (f'A=()\nif [ -f big ]; then A+=(-cmoe); fi\n{RUN} --jinja "${{A[@]}}"', r"\[ -f big \]"),
        (f'case "$1" in a) N=1;; b) N=2;; esac\n{RUN} -ncmoe $N', r'case "\$1"'),
        (f"N=1\nif nvidia-smi | grep -q 3090; then N=2; fi\n{RUN} -ncmoe $N", "nvidia-smi"),
        (f"N=1\nfor ((i=0;i<3;i++)); do ((N++)); done\n{RUN} -ncmoe $N", "-ncmoe: N"),
        (f'F="{FILE}.part"\nllama-server -m "${{F%.part}}"', r"\$\{F%.part\}"),
        (f'N=1\n[ "$HOSTNAME" = box ] && N=2\n{RUN} -ncmoe $N', "HOSTNAME"),
        (f"param([Parameter(Mandatory)]$M)\n$c = 1\nif ($M) {{ $c = 2 }}\n{EXE} -c $c", r"\$M"),
        ("llama-server -m Qwen3-30B-A3B-$(cat quant).gguf", "or name the model"),
        (f"$c = [math]::Pow(2, 13)\n.\\{EXE} -c $c", r"-c: \[math\]::Pow\(2, 13\)"),
        (f"$o = @{{ c = 1 }}\n$a = $o.Keys | % {{ '-' + $_ }}\n.\\{EXE} @a", r"\$o.Keys"),
        (f"$c = 1\n$c = Read-Host 'Context'\n.\\{EXE} -c $c", "Read-Host"),
        (f"@echo off\nset /p N=Layers? \n{EXE} -ncmoe %N%", "set /p N"),
        (
            f'{{\n  services.llama-cpp = {{ model = "{FILE}";\n'
            '    extraFlags = [ "--jinja" ] ++ lib.optionals big [ "-cmoe" ]; };\n}',
            "lib.optionals big",
        ),
        (f'{{\n  services.llama-cpp = {{ model = "{FILE}"; settings.c = f 2; }};\n}}', "f 2"),
        (f'{POD}    args: [-m, {FILE}, -c, "$(C)"]', r"\$\(C\)"),
        (f"{POD}    args:\n    - -c\n    - {{{{ .Values.c }}}}", "template"),
        (f"[program:a]\ncommand={ALL}", "whole command as 'command'"),
        (f'{RUN} --alias "a -c 8192', "never closed"),
    ],
)
def test_a_value_that_needs_running_is_named(pc, text, named):
    with pytest.raises(sim.InputError, match=named) as refusal:
        Request(None, pc, {}, command=text).job()
    assert str(refusal.value).isprintable()


def test_each_choice_of_a_menu_is_an_entry():
    text = "@echo off\nchoice /c 12\nif errorlevel 2 goto b\nset C=1\ngoto run\n:b\nset C=2\n:run\n"
    sizes = [read_command(f"{text}{EXE} -c %C%", wanted=name).flags.settings.ctx for name in "12"]
    assert sizes == [2, 1]


def test_what_the_user_states_fills_a_gap(pc):
    text = "llama-server -m $(ls *.gguf) -c $(cat size) -t $(nproc) -ngl 99 $MORE"
    job = Request("gpt-oss-20b", pc, {}, ["-c", "2048"], text).job()
    said = " ".join(map(sentence, job.warnings))
    assert (job.settings.ctx, "$(nproc)" in said, "$MORE" in said) == (2048, True, True)
    assert "cat size" not in said


@pytest.mark.parametrize(
    ("text", "system", "backend"),
    [
        (f"# as start.bat does with build-vulkan\n{ALL}", None, None),
        (f"/home/vulkan/{RUN} --alias build-rocm", None, None),
        (f"HIP_VISIBLE_DEVICES=0 {RUN}", None, None),
        (f"cd build-vulkan\n./bin/{RUN}", None, "vulkan"),
        (f"GGML_VK_VISIBLE_DEVICES=1 {RUN}", None, "vulkan"),
        (f"toolbox run -c llama-rocm-7 {RUN}", None, "rocm"),
        (f"docker run llama.cpp:server-vulkan -m {FILE} -ngl 99", None, "vulkan"),
        (f"$c = 1\n& $Server -m {FILE} -c $c", "windows", None),
        (f"$c = 1\n& /opt/{RUN} -c $c", None, None),
    ],
)
def test_only_a_strong_sign_shows_the_system_or_the_backend(text, system, backend):
    flags = read_command(text).flags
    assert (flags.os, flags.backend) == (system, backend)


def test_no_entry_decides_for_another():
    starts = {"a": "/ik_llama.cpp/", "b": "/build-vulkan/", "c": "taskset -c 0-3 ", "d": ""}
    text = "models:\n" + "".join(f"  {name}:\n    cmd: {to}{RUN}\n" for name, to in starts.items())
    read = [read_command(text, wanted=name) for name in starts]
    assert [one.engine.about.is_reference for one in read] == [False, True, True, True]
    assert [one.flags.backend for one in read] == [None, "vulkan", None, None]
    assert [len(one.flags.warnings) for one in read] == [0, 0, 1, 0]


def test_llamas_verbs_name_its_programs():
    pasted = read_command(f"llama bench -m {FILE} -ncmoe 0,10")
    assert (pasted.engine.tool, pasted.flags.lists) == ("llama-bench", {"-ncmoe": ["0", "10"]})


def test_lm_studios_saved_settings(pc):
    saved = {
        "contextLength": 16384,
        "numCpuExpertLayersRatio": 0.5,
        "llama.acceleration.offloadRatio": 1,
        "llama.flashAttention": True,
        "llama.kCacheQuantizationType": {"checked": True, "value": "q8_0"},
        "llama.vCacheQuantizationType": {"checked": False, "value": "q4_0"},
        "llama.keepModelInMemory": True,
    }
    fields = [{"key": f"llm.load.{key}", "value": value} for key, value in saved.items()]
    job = Request("gpt-oss-20b", pc, {}, command=json.dumps({"load": {"fields": fields}})).job()
    own = job.settings
    assert (job.engine.label, own.ctx) == ("lmstudio", 16384)
    assert (own.cache_type_k, own.cache_type_v, own.cpu_expert_ratio) == ("q8_0", "f16", 0.5)


SWAPPED = f"""models:
  a:
    cmd: {RUN} -c 4096
  b:
    cmd: llama-server -m Qwen3-30B-A3B-Q4_K_M.gguf -ngl 99 -c 4096
  c:
    cmd: llama-server -m {FILE} -ngl 2 -c 4096
"""


@pytest.mark.parametrize(
    ("routing", "sets"),
    [
        ("groups: {g: {members: [a, b]}}", []),
        ("groups: {g: {swap: false, members: [a, b]}}", [("g", ["a", "b"], False)]),
        ("groups: {g: {persistent: true, members: [c]}}", [("(default) + g", ["b", "c"], True)]),
        (
            "routing: {router: {use: matrix, settings: {matrix: {vars: {x: a}, "
            "sets: {one: x | c, two: +one & b, three: (a) & c}}}}}",
            [("two", ["a", "b"], False), ("three", ["a", "c"], True)],
        ),
    ],
)
def test_models_that_stay_loaded_together_are_added_up(moesim, routing, sets):
    answer = moesim("predict", *PC, "--json", "--entry", "all", "--command", SWAPPED + routing).json
    assert [(one["name"], one["entries"], one["fits"]) for one in answer["sets"]] == sets
    outcomes = {one["name"]: one["prediction"]["outcome"] for one in answer["entries"]}
    failing = {name for _, names, fits in sets if not fits for name in names}
    assert {name for name, outcome in outcomes.items() if outcome != "ok"} == failing
    for one in answer["sets"]:
        is_warned_of = any(f"set {one['name']} does not" in said for said in answer["warnings"])
        assert is_warned_of != one["fits"]


@pytest.mark.parametrize("ending", ["", " ` ", " \\"])
def test_powershell_ends_a_command_at_a_line_without_its_backtick(ending):
    pasted = read_command(f".\\{EXE} `\r\n  -c 8192{ending}\r\n  -t 3 `\r\n  -ub 64")
    assert pasted.flags.settings.ctx == 8192 and not pasted.flags.settings.states("threads")
    assert "ends the command after '-c 8192'" in sentence(pasted.flags.warnings[0])
