"""PyTorch's .pt files and safetensors, each loaded by its library's call that runs no code."""

import io
import pickle
import re
import warnings
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from nearmem.host_driver.data import limits
from nearmem.host_driver.data.arrays import Archive
from nearmem.host_driver.data.source import Source
from nearmem.host_driver.data.spelling import shown
from nearmem.models.errors import InputError

TORCH_START = re.compile(
    rb"(?s)PK\x03\x04.{26}[^\0]{0,300}/data\.pkl"
    rb"|\x80.{1,10}\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"  # before PyTorch 1.6
)
SAFETENSORS_START = re.compile(rb"(?s).{4}\0{4}\{")

# Before this version, a file could run code in spite of `weights_only` (CVE-2026-24747).
_SOUND_TORCH = (2, 10)
_INSTALL = "run pip install 'torch>={}.{}'".format(*_SOUND_TORCH)


def read_torch(source: Source) -> Archive:
    """Reads a dict of tensors, one tensor, or the tuple of facebookresearch/dlrm_datasets."""
    name, torch = source.name, _sound_torch(source.name)
    stream, stored_bytes = io.BytesIO(source.content), len(source.content)
    limits.require_memory(f"{name}: reading it", 2 * stored_bytes)
    try:
        if source.content.startswith(b"PK"):
            with zipfile.ZipFile(stream) as archive:
                size = sum(member.file_size for member in archive.infolist())
            limits.require_size(name, size, stored_bytes)
            stream.seek(0)
        with warnings.catch_warnings(action="ignore"):
            loaded = torch.load(stream, map_location="cpu", weights_only=True)
    except InputError:
        raise
    except pickle.UnpicklingError:
        raise InputError(
            f"{name}: is damaged, or holds objects other than tensors, which could run code; "
            "save only tensors, and turn arrays into them with torch.from_numpy"
        ) from None
    except Exception as error:  # a damaged pickle can raise anything
        raise _damaged(name, "PyTorch", error) from None
    arrays, size = {}, 0
    for key, value in _named(name, loaded, torch).items():
        if isinstance(value, torch.Tensor):  # a view may be far larger than what is stored
            size += value.numel() * value.element_size()
            limits.require_size(name, size, stored_bytes)
        arrays[key] = _as_array(f"{name}, {shown(key)}", value, torch)
    return _archive(source, "PyTorch", arrays)


def read_safetensors(source: Source) -> Archive:
    from safetensors import SafetensorError
    from safetensors.numpy import load

    limits.require_memory(f"{source.name}: reading it", 2 * len(source.content))
    try:
        arrays = load(source.content)
    except KeyError as error:
        raise InputError(f"{source.name}: NumPy has no type {error}; save it as float32") from None
    except (SafetensorError, ValueError) as error:
        raise _damaged(source.name, "safetensors", error) from None
    return _archive(source, "safetensors", dict(sorted(arrays.items())))  # they come in any order


def _sound_torch(name: str) -> Any:
    try:
        import torch
    except ImportError:
        raise InputError(f"{name}: reading a PyTorch file needs PyTorch; {_INSTALL}") from None
    version = str(torch.__version__)
    release = tuple(map(int, re.findall("[0-9]+", version)[:2]))
    is_preview = re.match(r"[0-9]+\.[0-9]+\.0(a|b|rc|\.dev)", version)
    if release < _SOUND_TORCH or (release == _SOUND_TORCH and is_preview):
        raise InputError(
            f"{name}: under PyTorch {version}, loading a file could run code from it; {_INSTALL}"
        )
    return torch


def _named(name: str, loaded: Any, torch: Any) -> Mapping[Any, Any]:
    if isinstance(loaded, torch.Tensor):
        return {"array": loaded}
    if isinstance(loaded, tuple | list) and len(loaded) in (2, 3):
        # Meta's traces end with the lengths, and FBGEMM's requests with weights or None.
        last = loaded[-1]
        is_weighted = isinstance(last, torch.Tensor) and last.is_floating_point() and last.ndim == 1
        keys = "indices", "offsets", "weights" if is_weighted else "lengths"
        loaded = dict(zip(keys, loaded, strict=False))
    if not isinstance(loaded, Mapping):
        raise InputError(
            f"{name}: expected a tuple of indices, offsets and lengths, or a dict of tensors, "
            f"but found a {type(loaded).__name__}"
        )
    return {key: value for key, value in loaded.items() if value is not None}


def _as_array(name: str, value: Any, torch: Any) -> Any:
    if isinstance(value, torch.Tensor):
        try:
            return (value.float() if value.dtype == torch.bfloat16 else value).numpy(force=True)
        except (TypeError, RuntimeError):
            raise InputError(f"{name}: expected a dense tensor of ordinary numbers") from None
    values = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(each, int | float | str) for each in values):
        raise InputError(f"{name}: expected a tensor, or a list of numbers or names")
    longest = max((len(each) for each in values if isinstance(each, str)), default=0)
    limits.require_memory(f"{name}: reading it", 4 * longest * len(values))
    return np.asarray(value)


def _archive(source: Source, form: str, arrays: Mapping[Any, Any]) -> Archive:
    named = {str(key).lower(): array for key, array in arrays.items()}
    if not named or len(named) < len(arrays):
        raise InputError(f"{source.name}: expected tensors, each with a name of its own")
    return Archive(source.name, ", ".join([form, *source.remarks]), named)


def _damaged(name: str, form: str, error: Exception) -> InputError:
    reason = shown(str(error).partition("\n")[0])
    return InputError(f"{name}: this {form} file is cut off or damaged ({reason})")
