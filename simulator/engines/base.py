"""What every engine must answer. The answers here are llama.cpp's, which most are built on."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from simulator.domain.machine import Machine
from simulator.domain.model import Model
from simulator.domain.notes import AnyNote
from simulator.domain.schedule import Layout, Runtime
from simulator.engines.flags import Flag, spellings
from simulator.engines.ik_llama.flag_table import SETTINGS as FORK_SETTINGS
from simulator.engines.job import Job
from simulator.engines.llama_cpp import spelling
from simulator.engines.llama_cpp.assign import assign
from simulator.engines.llama_cpp.builds import Build, build_on, numbered_build
from simulator.engines.llama_cpp.devices import naming_notes, order_variables
from simulator.engines.llama_cpp.fit import Measure, fit
from simulator.engines.llama_cpp.runtime import default_threads, runtime_of
from simulator.engines.locations import local_name
from simulator.engines.settings import ALL_LAYERS, AUTO, HandRule, Override, Settings
from simulator.engines.shells import quote, shell_line
from simulator.errors import RefusedError
from simulator.physics.memory.capacity import Capacity
from simulator.units import Floats

_CURRENT = Build()
# Those with a graph for their MTP block, in src/models at llama.cpp's commit f5e6915c2.
_WITH_MTP = spellings("""
    bailingmoe3 cohere2moe deepseek2 deepseek32 deepseek4 deepseek41 glm-dsa glm4moe glm5-next hy_v3
    mellum mimo2 nemotron_h_moe qwen35 qwen35moe qwen3next qwen4exp step35 xing4_0
""")
LayOut = Callable[[Settings], Layout]


@dataclass(frozen=True)
class Engine:
    tool: str = "server"  # which of its programs runs
    build: Build = _CURRENT

    name: ClassVar[str]
    title: ClassVar[str]  # as its makers write it
    aliases: ClassVar[tuple[str, ...]] = ()
    program: ClassVar[str]
    # Its flags
    settings_type: ClassVar[type[Settings]] = Settings
    own_flags: ClassVar[tuple[Flag, ...]] = ()
    own_variables: ClassVar[Mapping[str, Flag]] = {}  # those without its prefix
    warned_flags: ClassVar[frozenset[str]] = frozenset()  # they matter, and are not modelled
    harmless_flags: ClassVar[frozenset[str]] = frozenset()
    variable_prefix: ClassVar[str] = "LLAMA_ARG_"
    model_flag: ClassVar[str | None] = "--model"  # None: the model is named after a verb
    bench_lists_overrides: ClassVar[bool] = True  # a comma in -ot then starts another run
    has_command: ClassVar[bool] = True  # otherwise it is set up in a dialog or a file
    how_to_see_layers: ClassVar[str] = "Its log says how many layers were offloaded."

    # Its rules
    defaults: ClassVar[Mapping[str, Any]] = {}
    rules_build: ClassVar[int] = 0  # whose rules it keeps, if it does not follow llama.cpp's
    has_fit: ClassVar[bool] = False
    chooses_context: ClassVar[bool] = False
    context_is_per_sequence: ClassVar[bool] = False  # as its user states it
    refuses_long_context: ClassVar[bool] = False  # one beyond the model's own
    overhead_mib: ClassVar[float] = 0  # of VRAM on each card, beyond llama.cpp's
    needs_spec_type: ClassVar[bool] = False  # or else it drops a draft model
    fetches_drafts: ClassVar[bool] = False  # from the Hub
    mtp_architectures: ClassVar[frozenset[str]] = _WITH_MTP
    has_rpc: ClassVar[bool] = False
    tensor_split_mode: ClassVar[str] = ""  # its name for tensor parallelism, if it has that
    # How well it is known
    speed_family: ClassVar[str] = "llama"  # the fitted factors that it takes
    is_reference: ClassVar[bool] = False  # the errors that set the ranges are this engine's
    is_validated: ClassVar[bool] = True
    basis: ClassVar[str] = ""  # a warning, where no rule was read from its source
    # What a plan, or a placement by hand, may set
    takes_patterns: ClassVar[bool] = False
    takes_layers: ClassVar[bool] = True
    takes_split: ClassVar[bool] = True
    takes_load_mode: ClassVar[bool] = False
    takes_block_quantised_cache: ClassVar[bool] = True

    def has(self, rule: str) -> bool:
        return (Build(self.rules_build) if self.rules_build else self.build).has(rule)

    @property
    def is_benchmark(self) -> bool:
        return self.tool.endswith("bench")

    @property
    def label(self) -> str:
        return self.name

    # Reading

    @classmethod
    def is_started_by(
        cls, program: str, words: Sequence[str], text: str, variables: Sequence[str]
    ) -> bool:
        """Whether pasted text runs this engine. `program` is empty if the text names none."""
        return bool(program) and program.startswith(cls.program.split()[0].lower())

    def recognise_build(self, text: str, date: str = "") -> Build | None:
        """`date` decides where the text does not."""
        return numbered_build(text) or build_on(text) or build_on(date)

    def takes(self, flag: Flag) -> bool:
        return True

    def refusal(self, spelling: str) -> str | None:
        """A warning, if its program would stop at this spelling, which is read all the same."""
        return None

    def passes_on(self, spelling: str) -> bool:
        """Whether a flag that changes no prediction is its own, and so stays in a command."""
        return spelling in self.harmless_flags or spelling in self.warned_flags

    def model_extras(self, extras: dict[str, str], settings: Settings) -> dict[str, str]:
        """With the arguments that name its model put as llama.cpp's `model`, `hf` and `hf_file`."""
        return extras

    def apply_defaults(self, settings: Settings) -> Settings:
        return settings.with_defaults(**self.build_defaults(settings) | dict(self.defaults))

    def build_defaults(self, settings: Settings) -> dict[str, Any]:
        defaults: dict[str, Any] = {}
        is_bench = self.tool == "llama-bench"
        if not self.has("automatic_defaults") or (is_bench and not self.has("compact_buffers")):
            defaults["flash_attn"] = "off"
        if is_bench:
            defaults["fit"] = settings.states("fit_target", "fit_ctx")
        if not self.has("window_cache"):
            defaults["swa_full"] = True
        return defaults

    def check(self, model: Model, settings: Settings) -> None:
        """Refuse what it has no way to run."""
        if settings.rpc and not self.has_rpc:
            raise RefusedError(f"--rpc is modelled for llama.cpp's programs, not for {self.title}")
        if settings.splits_tensors and not self.tensor_split_mode:
            raise RefusedError(
                f"tensor parallelism is not modelled for {self.title}; use -sm layer"
            )

    def refusals(self, job: Job, settings: Settings) -> Iterator[str]:
        """Why it would not start on this machine with these settings, and what to write instead."""
        return iter(())

    def as_loaded(self, model: Model, settings: Settings) -> Model:
        return model

    # Scheduling

    def in_common_terms(self, job: Job, settings: Settings) -> Settings:
        """With its own ways of placing said as layers and overrides."""
        return settings

    def nearest_flags(
        self, job: Job, settings: Settings, rules: tuple[HandRule, ...], lay_out: LayOut
    ) -> Settings:
        """The settings that come nearest to these rules of --place."""
        from simulator.engines.llama_cpp.hand_flags import nearest_flags

        return nearest_flags(job, settings, rules, lay_out)

    def can_fit(self, settings: Settings) -> bool:
        return self.has_fit and settings.fit and self.has("fit") and not settings.splits_tensors

    def choose(
        self, job: Job, settings: Settings, free_bytes: Floats, measure: Measure
    ) -> Settings:
        """Fill in what the user left open of the placement."""
        if self.can_fit(settings):
            settings = fit(job, settings, free_bytes, measure)
        if settings.n_gpu_layers == AUTO and job.machine.has_more_than_host:
            settings = settings.stating(n_gpu_layers=ALL_LAYERS)
        return settings

    def layout(self, job: Job, settings: Settings, free_bytes: Floats) -> Layout:
        return assign(job, settings, free_bytes)

    def default_threads(self, machine: Machine) -> int:
        return default_threads(machine)

    def runtime(self, job: Job, settings: Settings) -> Runtime:
        return runtime_of(job, settings)

    def warnings(self, job: Job, settings: Settings) -> list[AnyNote]:
        found = naming_notes(job.machine, settings, job.other_variables)
        if job.lacks_head:
            found.append(f"{job.model.label} has no MTP block; these speeds need a file with one.")
        if job.was_run:
            found += [f"{refusal}." for refusal in self.refusals(job, settings)]
        if settings.splits_tensors and settings.split_mode != self.tensor_split_mode:
            own = f"-sm {self.tensor_split_mode}"
            found.append(f"-sm {settings.split_mode} is predicted as {self.title}'s {own}.")
        return found

    # Planning

    def planning_from(self, job: Job) -> Job:
        """With whatever every plan for it should state."""
        return job

    def lean_rule(self, blocks: int) -> Override:
        """Keeps the experts of the first so many blocks on the host."""
        return Override.cpu_moe(blocks)

    def all_on_gpus(self, settings: Settings) -> Settings:
        return settings.stating(n_gpu_layers=ALL_LAYERS, overrides=(), by_hand=(), moe_cache_mib=0)

    def leaves_layers_open(self, stated: Settings) -> bool:
        is_open = not stated.states("n_gpu_layers") or stated.n_gpu_layers == AUTO
        return is_open and self.takes_layers

    @property
    def takes_overrides(self) -> bool:
        """At least -cmoe and -ncmoe, in some spelling."""
        return True

    def own_placements(
        self,
        job: Job,
        base: Settings,
        capacity: Capacity,
        measure: Measure,
        fits: Callable[[Settings], bool],
    ) -> Iterator[Settings] | None:
        """What a plan should try, for an engine that places by other means than layers."""
        return None

    # Spelling

    def has_option_for(self, setting: str, settings: Settings) -> bool:
        """Whether a command of its own can give this setting its value."""
        if setting == "spec_type":
            return "draft-mtp" not in settings.spec_type
        return setting not in FORK_SETTINGS

    def runs_own_head(self, model: Model, settings: Settings) -> bool:
        """Whether its command can draft with an MTP head of this model's architecture."""
        if model.has_mtp_head and model.architecture not in self.mtp_architectures:
            return False
        return self.has_option_for("spec_type", settings.stating(spec_type=("draft-mtp",)))

    def inexpressible(self, settings: Settings) -> list[str]:
        """The stated settings that change something, and that it has no option for."""
        lacking = [
            n for n in sorted(settings.model_fields_set) if not self.has_option_for(n, settings)
        ]
        if not lacking:
            return []
        plain = self.apply_defaults(settings.only_stating(()))
        return [name for name in lacking if getattr(settings, name) != getattr(plain, name)]

    def arguments(self, settings: Settings) -> list[str]:
        return spelling.arguments(settings, self)

    def spell(self, flag: Flag, settings: Settings) -> list[str]:
        return spelling.spell(flag, settings, self)

    def model_words(self, model: Model) -> list[str]:
        return [str(self.model_flag), local_name(model)]

    def invocation(self, model: Model, words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
        """The variables to set, and the program with its arguments."""
        return {}, [*self.program.split(), *self.model_words(model), *words]

    def other_words(self, job: Job) -> list[str]:
        """What a command needs beside its settings."""
        return []

    def dialog(self, job: Job, settings: Settings) -> dict[str, str]:
        """The settings by their names in its own window, where it has no command."""
        return {}

    def in_words(self, words: Sequence[str], shell: str) -> str:
        """Its arguments, as they follow "run with" in a sentence."""
        return quote(words, shell)

    def variables(self, job: Job) -> dict[str, str]:
        """The environment of its command: what the settings need, and the user's own."""
        settings, variables = job.settings, order_variables(job.machine)
        if settings.managed_memory:
            variables["GGML_CUDA_ENABLE_UNIFIED_MEMORY"] = "1"
        if settings.states("upload_from_tokens"):
            variables["GGML_OP_OFFLOAD_MIN_BATCH"] = str(settings.upload_from_tokens)
        if not settings.graphs and all(flag.setting != "graphs" for flag in self.own_flags):
            variables["GGML_CUDA_DISABLE_GRAPHS"] = "1"
        return variables | dict(job.other_variables)

    def command(self, job: Job, words: Sequence[str], shell: str) -> str:
        own, (program, *arguments) = self.invocation(job.model, words)
        return shell_line(self.variables(job) | own, [job.program or program, *arguments], shell)


class Wrapper(Engine):
    """A program around llama.cpp's library that fits the layers itself unless it is told them."""

    speed_family = "wrapper"
    has_fit = True

    def choose(
        self, job: Job, settings: Settings, free_bytes: Floats, measure: Measure
    ) -> Settings:
        if settings.n_gpu_layers == AUTO and not self.can_fit(settings):
            settings = fit(job, settings, free_bytes, measure)
        return super().choose(job, settings, free_bytes, measure)
