"""What the commands share: their common flags, and errors as one line."""

import sys
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

from absl import app, flags, logging

from nq.system import console, disk, files, runtime
from nq.system.errors import NqError

_DEVICE_FLAGS = ("tpu", "require_tpu", "require_gpu", "tpu_zone", "gcp_project", "cpu_devices")


class Command:
    """Has flags of its own, so that several commands can be imported into one process."""

    def __init__(self, doc: str | None) -> None:
        self._doc = doc or ""
        self._uses_device = False
        self._definitions: list[Callable[[flags.FlagValues], object]] = []

    def flag(
        self, define: Callable[..., object], name: str, default: Any, about: str, **options: Any
    ) -> None:
        self._definitions.append(
            lambda values: define(name, default, help=about, flag_values=values, **options)
        )

    def path(self, name: str, about: str, required: bool = False) -> None:
        self.flag(flags.DEFINE_string, name, None, about, required=required)

    def paths(self, name: str, about: str, required: bool = False) -> None:
        about += " A file, a folder or a glob."
        self.flag(flags.DEFINE_multi_string, name, None, about, required=required)

    def gin_flags(self) -> None:
        self.flag(
            flags.DEFINE_multi_string,
            "gin_file",
            [],
            "A path, or a shipped name such as encoders/minilm.gin.",
        )
        self.flag(flags.DEFINE_multi_string, "gin_param", [], "One binding, such as EPOCHS=1.")

    def checkpoint_flag(self) -> None:
        self.path(
            "checkpoint",
            "Someone else's weights: a name on Hugging Face, or a folder with safetensors, the 2nd"
            " place's weights.h5 or Google's bert_joint.ckpt.",
        )

    def reading_flags(self, with_workers: bool = True) -> None:
        self.flag(
            flags.DEFINE_integer,
            "max_examples",
            None,
            "Read only the first so many of each input.",
            lower_bound=1,
        )
        self.question_flags()
        if with_workers:
            about = "Processes that read pages, and as many that decode; by default, by the cores."
            self.flag(flags.DEFINE_integer, "num_workers", None, about, lower_bound=1)

    def question_flags(self) -> None:
        self.paths("collection", "The pages or passages in which own questions find their answers.")
        self.skipping_flag()

    def skipping_flag(self) -> None:
        about = "List each bad record and continue, instead of stopping at the first."
        self.flag(flags.DEFINE_bool, "skip_bad_records", False, about)

    def holdout_flag(self) -> None:
        about = "The share of training pages to hold out by id, as a dev set."
        self.flag(flags.DEFINE_float, "holdout", 0.0, about, lower_bound=0, upper_bound=0.99)

    def fitting_flags(self) -> None:
        about = "What to fit for; by default, Decider.metric."
        metrics = ["nq_eval", "kaggle", "exact_match"]
        self.flag(flags.DEFINE_enum, "metric", None, about, enum_values=metrics)
        self.flag(flags.DEFINE_integer, "folds", 5, "For cross-validation.", lower_bound=2)
        self.question_flags()

    def imports_flag(self) -> None:
        self.flag(
            flags.DEFINE_bool,
            "allow_imports",
            False,
            "Trust a model folder's config: let it import Python modules, and use other files.",
        )

    def device_flags(self) -> None:
        self._uses_device = True
        self.path(
            "tpu",
            "local, a name, a grpc:// address, or off. By default, a local TPU if there is one.",
        )
        self.flag(flags.DEFINE_bool, "require_tpu", False, "Fail rather than fall back from a TPU.")
        self.flag(flags.DEFINE_bool, "require_gpu", False, "Fail rather than run on the CPU.")
        self.path("tpu_zone", "The zone of a TPU given by name.")
        self.path("gcp_project", "The project of a TPU given by name.")
        self.flag(
            flags.DEFINE_integer,
            "cpu_devices",
            1,
            "Split the CPU, to try a distributed run.",
            lower_bound=1,
        )

    def parse(self, arguments: Sequence[str]) -> flags.FlagValues:
        values = flags.FlagValues()
        for define in self._definitions:
            define(values)
        if {"-h", "--help", "--helpshort", "--helpfull"} & set(arguments):
            listed = (flag for module in values.flags_by_module_dict().values() for flag in module)
            print(self._doc, "\nFlags:", *map(_help, listed), sep="\n")
            raise SystemExit(0)
        for name in values:
            if not isinstance(values[name], flags.MultiFlag):
                _refuse_second_value(values[name])
        try:
            extra = values(["nq", *arguments])[1:]
        except flags.Error as error:
            raise NqError(f"{' '.join(str(error).split())} (see --help)") from None
        if extra:
            raise NqError(
                f"unexpected argument {extra[0]!r}; put a glob or a path with spaces in quotes"
            )
        return values

    def calling(self, function: str) -> Callable[[Sequence[str]], None]:
        """The `main` of a command that only passes its flags to that function of nq.api."""

        def main(arguments: Sequence[str]) -> None:
            options = self.parse(arguments)
            from nq import api  # only now, so that --help and a wrong flag answer at once

            getattr(api, function)(**api_keywords(options))

        return main

    def run(self, main: Callable[[Sequence[str]], None]) -> None:
        """Runs `main` as the program, and exits."""
        sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
        runtime.quieten_tensorflow()
        runtime.allow_freezing()
        runtime.prepare_tensorflow(takes_whole_gpu=self._uses_device)
        if not self._uses_device:  # Importing TensorFlow would take a TPU from whoever needs it.
            runtime.leave_local_tpu_alone()

        def guarded(_: object) -> int:
            logging.set_verbosity(logging.WARNING)
            try:
                with disk.explaining_full(tempfile.gettempdir()):
                    main(sys.argv[1:])
            except KeyboardInterrupt:
                return _fail("interrupted", 130)
            except NqError as error:
                return _fail(str(error), error.exit_code)
            except MemoryError:
                return _fail("out of memory", 1)
            except BrokenPipeError:
                return 141
            except OSError as error:
                return _fail(
                    f"{error.filename}: {error.strerror}" if error.filename else str(error), 1
                )
            except Exception as error:
                if not _is_file_system_error(error):
                    raise
                return _fail(str(error), 1)
            return 0

        app.run(guarded, argv=sys.argv[:1])


def source(options: flags.FlagValues, name: str) -> Any:
    """The Source that a flag names, or None."""
    from nq.data.readers.reading import Source

    patterns = options[name].value
    settings = ("max_examples", "num_workers", "skip_bad_records")
    given = {setting: options[setting].value for setting in settings if setting in options}
    if "collection" in options:
        given["collection"] = tuple(map(files.with_home, options.collection or ()))
    return Source.of(patterns, **given) if patterns else None


def device(options: flags.FlagValues) -> Any:
    """The Device that the flags ask for. Call it before anything imports TensorFlow."""
    from nq.devices.connection import connect

    return connect(device_request(options))


def device_request(options: flags.FlagValues) -> Any:
    from nq.devices.connection import DeviceRequest

    return DeviceRequest(**{name: options[name].value for name in _DEVICE_FLAGS})


def api_keywords(options: flags.FlagValues, *kept_back: str) -> dict[str, Any]:
    """The flags as arguments for the command's function in nq.api."""
    values = options.flag_values_dict()
    keywords = {name: values[name] for name in values.keys() - {*_DEVICE_FLAGS, *kept_back}}
    return keywords | ({"device": device_request(options)} if "tpu" in values else {})


def passed_on(options: flags.FlagValues, kept_back: set[str]) -> list[str]:
    """The flags that were given, as arguments for another command."""
    return [
        argument
        for name in sorted(set(options) - kept_back)
        if options[name].present
        for argument in options[name].serialize().splitlines()
    ]


def _refuse_second_value(flag: flags.Flag) -> None:
    """absl would keep the last, and drop the others in silence."""
    parse = flag.parse

    def parse_once(argument: str) -> None:
        is_repeated, before = flag.present, flag.value
        parse(argument)
        if is_repeated and flag.value != before:
            raise NqError(
                f"--{flag.name} takes one value, but is given as {before} and as {flag.value}"
            )

    flag.parse = parse_once


def _help(flag: flags.Flag) -> str:
    about = flag.help.replace(
        ";\n    repeat this option to specify a list of values", " Repeatable."
    )
    default = f" Default: {flag.default}." if flag.default else ""
    return flags.text_wrap(f"--{flag.name}: {about}{default}", 100, "      ", "  ")


def _is_file_system_error(error: Exception) -> bool:
    """tf.io.gfile raises TensorFlow's exceptions, not OSError."""
    tf = sys.modules.get("tensorflow")
    names = ("NotFound", "PermissionDenied", "Unauthenticated", "Unavailable", "ResourceExhausted")
    if not tf:
        return False
    is_unknown_scheme = isinstance(error, tf.errors.UnimplementedError) and "scheme" in str(error)
    return is_unknown_scheme or isinstance(
        error, tuple(getattr(tf.errors, f"{n}Error") for n in names)
    )


def _fail(message: str, code: int) -> int:
    console.error(message)
    return code
