"""KoboldCpp's commands and saved settings, as its source reads them."""

import pytest

import simulator as sim
from simulator.engines.llama_cpp.kobold_flags import saved_arguments
from simulator.engines.parser import parse_flags
from simulator.engines.registry import find_engine
from simulator.errors import InputError

SMALL, LARGE = "gpt-oss-20b", "gpt-oss-120b"
PAIR = sim.machine(gpu="2x RTX 3090", cpu="7950X", ram="128GB")


def predict(flags, model=SMALL, **options):
    return sim.predict(model, PAIR, flags, engine="koboldcpp", **options)


def cards_in_use(flags):
    return [gpu.weights_mib > 0 for gpu in predict(f"--gpulayers 99 {flags}").memory.gpus]


@pytest.mark.parametrize(
    "words",
    [
        "a.gguf 5001 --usecuda",
        "--quiet a.gguf",
        "--usecuda mmq --gpulayers 9 a.gguf 5001",
        "--mmproj eyes.gguf a.gguf",
        "--sdmodel paint.gguf --ttsgpu a.gguf",
        "--draftmodel small.gguf --model=a.gguf",
    ],
)
def test_the_model_may_stand_alone(words):
    parsed = parse_flags(words.split(), find_engine("koboldcpp"))
    assert parsed.extras["model"] == "a.gguf"
    assert ("5001" in parsed.skipped) == ("5001" in words)


def test_the_first_shard_stands_for_those_after_it():
    shards = [f"a,b-0000{n}-of-00003.gguf" for n in (1, 2, 3)]
    parsed = parse_flags(["--model", *shards], find_engine("koboldcpp"))
    assert (parsed.extras["model"], parsed.warnings) == (shards[0], [])


@pytest.mark.parametrize(
    ("flags", "used"),
    [
        ("--usecuda", [True, True]),
        ("--usecublas normal 0 mmq", [True, False]),
        ("--usecuda=1", [False, True]),
        ("--usevulkan 1", [False, True]),
        ("--usecuda 1 --tensor_split 1 1", [True, True]),
        ("--usecpu", [False, False]),
    ],
)
def test_the_backends_words_choose_the_cards(flags, used):
    assert cards_in_use(flags) == used


def test_lowvram_keeps_the_cache_in_ram():
    assert predict("--usecuda lowvram --gpulayers 99").memory.gpus[0].context_mib == 0


def test_short_window_caches_and_a_longer_context_became_the_default():
    now, then = predict("--gpulayers 99"), predict("--gpulayers 99", build="2026-03")
    assert now.memory == predict("--gpulayers 99 --useswa --contextsize 12288").memory
    old = predict("--gpulayers 99 --noswa --contextsize 8192", build="2026-03")
    assert then.memory == old.memory
    assert "--noswa" in sim.plan(SMALL, PAIR, "--noswa", engine="koboldcpp").command


@pytest.mark.parametrize(
    ("flags", "printed"),
    [
        ("--quantkv 3", "--quantkv bf16"),
        ("--quantkv q5_1", "--quantkv q5_1"),
        ("-b -1", "--batchsize -1"),
        ("--usemtp --draftamount 2", "--draftamount 2 --usemtp"),
    ],
)
def test_values_are_read_and_printed(flags, printed):
    result = predict(flags, "glm-4.5-air")
    assert printed in result.flags
    assert bool(result.speculation) == ("mtp" in flags)


def test_autofit_overrules_a_placement_and_pads_the_first_card():
    def free(result):
        return [gpu.capacity_mib - gpu.total_mib for gpu in result.memory.gpus]

    padded = predict("--autofit --autofitpadding 6000 --gpulayers 3", LARGE)
    assert 6000 < free(padded)[0] < 7000
    assert free(padded)[1] < 2500
    assert any("discards --gpulayers" in warning for warning in padded.warnings)
    assert free(predict("--autofitpadding 6000", LARGE)) == free(predict("", LARGE))
    assert "--autofit" not in sim.plan(SMALL, PAIR, "--autofit", engine="koboldcpp").command


def test_its_guess_of_the_layers_is_warned_of():
    assert "--gpulayers 999" in predict("--moecpu 5").warnings[0]
    assert predict("--moecpu 5 --gpulayers 99").warnings == []


def test_a_command_that_names_saved_settings_asks_for_the_file():
    with pytest.raises(InputError, match="--command-file"):
        predict("--config mine.kcpps")


def test_saved_settings_keep_what_matters():
    saved = {
        "model": [], "model_param": "a.gguf", "usecuda": ["normal", "1"], "usevulkan": None,
        "usecpu": False, "gpulayers": 0, "flashattention": False, "useswa": True, "maingpu": -1,
        "sdthreads": 7, "sdmodel": "paint.gguf", "parallelrequests": 1,
    }  # fmt: skip
    assert " ".join(saved_arguments(saved)) == (
        "--model a.gguf --usecuda normal 1 --gpulayers 0 --sdmodel paint.gguf --noflashattention"
    )
