"""Reads and writes model files as docs/model-files.md describes them, without dnnact's code."""

import json
import zlib


def split(data):
    """The header, and each tensor's bytes by its name."""
    end = 8 + int.from_bytes(data[:8], "little")
    header = json.loads(data[8:end])
    names = [name for name in header if name != "__metadata__"]
    return header, {name: data[end:][slice(*header[name]["data_offsets"])] for name in names}


def checksum(header, tensors):
    names = sorted(tensors, key=int)
    metadata = {key: text for key, text in header["__metadata__"].items() if key != "checksum"}
    layouts = [[header[name]["dtype"], header[name]["shape"]] for name in names]
    start = json.dumps([metadata, layouts], sort_keys=True).encode()
    return f"{zlib.crc32(start + b''.join(tensors[name] for name in names)):08x}"


def joined(header, tensors):
    """With a checksum that fits."""
    header["__metadata__"]["checksum"] = checksum(header, tensors)
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + b"".join(tensors.values())


def edited(data, edit):
    """`edit` changes the model's description in place."""
    header, tensors = split(data)
    edit(described := json.loads(header["__metadata__"]["model"]))
    header["__metadata__"]["model"] = json.dumps(described)
    return joined(header, tensors)
