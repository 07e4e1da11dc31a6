"""What all commands share: ``key=value`` arguments, ``--help``, and errors without a trace."""

import copy
import difflib
import io
import json
import os
import re
import shlex
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, TypeVar, cast, get_args, get_origin

import yaml
from pydantic import ValidationError
from pydantic.fields import FieldInfo

from tagnn.config import ModelSettings, Section, Settings, listed
from tagnn.errors import UserError
from tagnn.processes import orderly_signals

S = TypeVar("S", bound=Section)

_PACKAGE = Path(__file__).parent
CONF = _PACKAGE / "conf" if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent / "conf"
_IN_DEFAULTS = ("data", "model", "trainer", "logger")  # of config.yaml
_OPTIONS = ("--config-dir", "--config")


def run(command: Callable[[S], object], schema: type[S], usage: str | None) -> None:
    """Call ``command`` with the settings on the command line."""
    arguments = sys.argv[1:]
    cast("io.TextIOWrapper", sys.stdout).reconfigure(errors="backslashreplace")  # Ids may be in any script.
    if {"-h", "--help"} & set(arguments):
        print(_help(schema, usage or ""))
        return
    try:
        with orderly_signals():
            command(parse(schema, arguments))
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except MemoryError:
        sys.exit("error: out of memory.")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)


def require(extra: str, *modules: str) -> None:
    if missing := [module for module in modules if not find_spec(module)]:
        raise UserError(f"this command needs {missing[0]}. Install tagnn with its '{extra}' extra.")


def command_line(module: str, *arguments: str) -> str:
    return shlex.join(["python", "-m", module, *arguments])


def parse(schema: type[S], arguments: Sequence[str], implied: dict[str, Any] | None = None) -> S:
    """Hydra composes the config groups. All other values are taken literally, and typed by the schema.

    ``implied`` settings lie over the groups, and under ``--config`` and the other arguments.
    """
    pairs = _pairs(arguments)
    tree: dict[str, Any] = {}
    if issubclass(schema, Settings):
        folder, file = (_existing(option, pairs.pop(option, None)) for option in _OPTIONS)
        groups = _groups(schema, folder)
        choices = {"sweep": "default"} if "sweep" in groups else {}
        choices |= {key: pairs.pop(key) for key in groups if key in pairs}
        tree, own = _compose(choices, groups, folder), _read(file) if file else {}
        if "model" in choices and _is_another_model(own.get("model"), tree.get("model", {})):
            own = {key: value for key, value in own.items() if key not in ("model", "train")}
        tree = _merged(_merged(tree, literally(implied or {})), own)
    fields = dict(_fields(schema))
    options = {key: _scalar(pairs.pop(key)) for key in list(pairs) if key.startswith("model.options.")}
    if unknown := [key for key in pairs if key not in fields]:
        raise UserError(_unknown(unknown[0], schema))
    changes = options | {key: _value(text, fields[key]) for key, text in pairs.items()}
    return validated(schema, _resolved(_changed(tree, literally(changes))) if "${" in str(tree) else tree, changes)


def literally(tree: Any) -> Any:
    r"""Escape text that a YAML config would interpolate.

    >>> literally({"a": ["${b}", 1]})
    {'a': ['\\${b}', 1]}
    """
    if isinstance(tree, dict):
        return {key: literally(value) for key, value in tree.items()}
    if isinstance(tree, list):
        return list(map(literally, tree))
    return re.sub(r"(\\*)\$\{", r"\1\1\\${", tree) if isinstance(tree, str) else tree


def _resolved(tree: dict[str, Any]) -> dict[str, Any]:
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    try:
        return cast("dict[str, Any]", OmegaConf.to_container(OmegaConf.create(tree), resolve=True))
    except OmegaConfBaseException as error:
        raise UserError(f"the config files can't be composed: {error}") from None


def _is_another_model(in_file: object, chosen: dict[str, Any]) -> bool:
    """Whether a --config file describes a model other than the chosen one. Its recipe is then that model's too."""
    named = ModelSettings().model_dump() | chosen
    keys = ("name", "architecture")
    return isinstance(in_file, dict) and any(in_file.get(key, named[key]) != named[key] for key in keys)


def validated(schema: type[S], tree: dict[str, Any], changes: dict[str, Any]) -> S:
    """Settings from a nested dict, and changes to it under dotted keys."""
    try:
        return schema.model_validate(_changed(tree, changes))
    except ValidationError as error:
        raise UserError("\n".join(_problems(error, schema))) from None


def _changed(tree: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    tree = copy.deepcopy(tree)
    for key, value in changes.items():
        *sections, name = key.split(".")
        node = tree
        for section in sections:
            node = node.setdefault(section, {})
        node[name] = value
    return tree


def keys_in(arguments: Sequence[str]) -> set[str]:
    return set(_pairs(arguments))


def _pairs(arguments: Sequence[str]) -> dict[str, str]:
    pairs = {}
    words = iter(arguments)
    for word in words:
        key, equals, text = word.partition("=")
        if key in _OPTIONS:
            text = text or next(words, "")
        elif not equals:
            raise UserError(f"{word!r} is not of the form key=value. Quote values with spaces; --help lists the keys.")
        pairs[key.lstrip("+")] = text
    return pairs


def _existing(option: str, path: str | None) -> Path | None:
    if path is not None and not os.path.exists(path):
        raise UserError(f"{option}: there is nothing at {path}.")
    return Path(path).resolve() if path else None


def _groups(schema: type[Section], folder: Path | None = None) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for file in sorted(CONF.glob("*/*.yaml")) + sorted(folder.glob("*/*.yaml") if folder else []):
        if file.parent.name in (*schema.model_fields, "experiment"):
            options = groups.setdefault(file.parent.name, [])
            if file.stem in options:
                raise UserError(f"{file} has the name of a config that comes with tagnn, so it is ignored. Rename it.")
            options.append(file.stem)
    return groups


def _read(file: Path) -> dict[str, Any]:
    try:
        tree = yaml.safe_load(file.read_bytes()) or {}
    except yaml.YAMLError as error:
        raise UserError(f"{file} is not YAML: {error}") from None
    if not isinstance(tree, dict):
        raise UserError(f"{file} must hold settings by name, such as 'seed: 1'.")
    return tree


def _compose(choices: dict[str, str], groups: dict[str, list[str]], folder: Path | None) -> dict[str, Any]:
    from hydra import compose, initialize_config_dir
    from hydra.errors import HydraException
    from omegaconf import OmegaConf
    from omegaconf.errors import OmegaConfBaseException

    overrides = [f"hydra.searchpath=['file://{folder}']"] if folder else []
    for group, option in choices.items():
        if option not in groups[group]:
            raise UserError(f"there is no {group}={option}. Choose from: {', '.join(groups[group])}.")
        overrides.append(f"{'' if group in _IN_DEFAULTS else '+'}{group}={option}")
    try:
        with initialize_config_dir(os.fspath(CONF), version_base="1.3"):
            return cast("dict[str, Any]", OmegaConf.to_container(compose("config", overrides)))
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise UserError(f"the config files can't be composed: {error}") from None


def _merged(under: Any, over: Any) -> Any:
    if not isinstance(under, dict) or not isinstance(over, dict):
        return over
    return under | {key: _merged(under.get(key), value) for key, value in over.items()}


def _fields(schema: type[Section], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in schema.model_fields.items():
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from _fields(field.annotation, f"{prefix}{name}.")
        else:
            yield prefix + name, field


def _value(text: str, field: FieldInfo) -> str | list[str] | None:
    if get_origin(field.annotation) is list or (list[str] in get_args(field.annotation) and text.startswith("[")):
        return listed(text)
    return None if text == "null" and not field.is_required() else text


def _scalar(text: str) -> object:
    """
    >>> [_scalar(text) for text in ("2", "1e-3", "true", "gelu")]
    [2, 0.001, True, 'gelu']
    """
    try:
        return json.loads(text)
    except ValueError:
        return text


def _unknown(key: str, schema: type[Section]) -> str:
    keys = [name for name, _ in _fields(schema)] + (list(_groups(schema)) if issubclass(schema, Settings) else [])
    close = [name for name in keys if name.split(".")[-1] == key.split(".")[-1]] or difflib.get_close_matches(key, keys)
    return f"unknown key {key}. " + (f"Did you mean {close[0]}? " if close else "") + "--help lists the keys."


def _problems(error: ValidationError, schema: type[Section]) -> Iterator[str]:
    for problem in error.errors():
        key, reason = ".".join(map(str, problem["loc"])), problem["msg"].removeprefix("Value error, ")
        if problem["type"] == "extra_forbidden":
            yield _unknown(key, schema)
        elif problem["type"] == "missing":
            yield f"{key}=... is required."
        else:
            yield f"{key}={problem['input']}: {reason}." if key else f"{reason}."


def _help(schema: type[Section], usage: str) -> str:
    lines = [usage.strip(), ""]
    defaults: dict[str, Any] = {}
    if issubclass(schema, Settings):
        lines += [
            f"{'+' * (name == 'experiment')}{name}={'|'.join(options)}" for name, options in _groups(schema).items()
        ]
        lines += [
            "--config-dir FOLDER adds options to those groups.",
            "--config FILE reads settings from a YAML file.",
            "",
        ]
        defaults = flattened(parse(schema, []).model_dump())
    for key, field in _fields(schema):
        default = "..." if field.is_required() else defaults.get(key, field.default)
        lines.append(f"{f'{key}={default}'.removesuffix('None'):<36} {field.description}")
    return "\n".join(lines)


def flattened(tree: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested settings under their dotted keys.

    >>> flattened({"a": {"b": 1}, "c": 2})
    {'a.b': 1, 'c': 2}
    """
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat
