"""Ways to damage bytes, text, JSON data, and the fields of protobufs and flatbuffers."""

import copy
import json
import math
import re

import numpy as np

NUMBERS = [0, 1, 2, 3, 7, 127, 128, 255, 65536, 2**31 - 1, -1, -2, -(2**31)]
FLOATS = [0.0, -1.0, 0.5, 1e-40, 1e-20, 1e20, 3e38, math.inf, -math.inf, math.nan]
WORDS = ["", " ", "0", "-1", "1e999", "nan", "²", "٣", "\0", "\ud800", "../x", "a" * 300, "None"]
WORDS += ["[]", "{}", "{[]: 1}", "(1,)", "[-1, 0]", "'x'", "b'x'", "1j", "...", "9" * 5000]
SIGNS = [*",;\t|\"'\n\r .:#{}[]\\/-", "\r\n", "\ufeff", "\x85", "\u2028", "\x1c"]
_JSON = [None, True, False, [], {}, [[]], {"": {}}, [None], 2**63, 10**400, *NUMBERS, *FLOATS]


def _count(rng):
    return rng.choice([1, 1, 1, 2, 2, 4])


def damaged_bytes(rng, data, offsets=None):
    data, offsets = bytearray(data), offsets or range(len(data))
    for at in rng.choices(offsets, k=rng.choice([1, 1, 1, 2, 4, 16])):
        kind, word = rng.randrange(20), at - at % 4
        if kind < 7:
            data[at : at + 1] = bytes([rng.choice(NUMBERS) % 256])
        elif kind < 13:
            data[at : at + 1] = rng.randbytes(1)
        elif kind < 17:
            data[word : word + 4] = rng.choice(NUMBERS).to_bytes(4, "little", signed=True)
        elif kind < 19:
            other = rng.choice(offsets)
            data[word : word + 4] = data[other - other % 4 :][:4]
        else:
            del data[at : rng.choice([at + 1, len(data)])]
    return bytes(data)


def damaged_text(rng, text):
    """Lines are lost, repeated or swapped, and words and signs are replaced or added."""
    for _ in range(_count(rng)):
        kind = rng.randrange(8)
        pattern = ".+\n?" if kind < 2 else r"\d+" if kind < 4 else r"[\w.]+" if kind < 6 else r"\W"
        if spans := [match.span() for match in re.finditer(pattern, text)]:
            (start, end), other = rng.choice(spans), text[slice(*rng.choice(spans))]
            new = [
                *(other, rng.choice(["", text[start:end] * 2])),
                *(str(rng.choice(NUMBERS)), str(rng.choice(FLOATS + list(range(9))))),
                *(other, rng.choice(WORDS)),
                *(rng.choice(["", *SIGNS]), text[start:end] + rng.choice(SIGNS)),
            ][kind]
            text = text[:start] + new + text[end:]
    return text.encode(errors="surrogatepass")


def _places(holder):
    for key in list(holder) if isinstance(holder, dict) else range(len(holder)):
        yield holder, key
        if isinstance(holder[key], dict | list):
            yield from _places(holder[key])


def damaged_json(rng, document):
    """Mostly still JSON, with other values, keys or nesting."""
    if rng.random() < 0.1:
        return damaged_text(rng, json.dumps(document, indent=1))
    if rng.random() < 0.005:
        return rng.choice([b"[", b'{"a":']) * 100_000
    root = [copy.deepcopy(document)]
    for _ in range(_count(rng)):
        places = list(_places(root))
        (holder, key), (other, other_key) = rng.choices(places, k=2)
        kind, old = rng.randrange(6), holder[key]
        if kind == 0 and holder is not root:
            del holder[key]
        elif kind == 1 and isinstance(holder, dict):
            holder[rng.choice([str(other_key), rng.choice(WORDS)])] = holder.pop(key)
        elif kind == 2:
            alike = [x[at] for x, at in places if type(x[at]) is type(old)]
            holder[key] = copy.deepcopy(rng.choice([rng.choice(alike), other[other_key], [old]]))
        elif kind < 5 and isinstance(old, str):
            edited = damaged_text(rng, old).decode(errors="surrogatepass")
            holder[key] = rng.choice([edited, rng.choice(WORDS)])
        else:
            holder[key] = copy.deepcopy(rng.choice(_JSON + WORDS))
    return json.dumps(root[0]).encode()


def _number_like(rng, old):
    if isinstance(old, bool):
        return not old
    if isinstance(old, float):
        return rng.choice(FLOATS)
    return rng.choice([old + 1, old - 1, rng.randrange(20), rng.choice(NUMBERS)])


def _change_list(rng, items):
    """Loses, repeats or moves an item."""
    at, kind = rng.randrange(len(items)), rng.randrange(4)
    if kind == 0:
        del items[at : rng.choice([at + 1, len(items)])]
    elif kind == 1:
        items.append(items[at])
    else:
        item = copy.copy(items[at])
        del items[at]
        items.insert(rng.randint(0, len(items)), item)


def _messages(message):
    yield message
    for field, value in message.ListFields():
        if field.message_type:
            for inner in value if hasattr(value, "append") else [value]:
                yield from _messages(inner)


def _scalar_for(rng, field, old, texts):
    if field.enum_type:
        return rng.choice(field.enum_type.values).number
    if field.type == field.TYPE_STRING:
        return rng.choice(["", "a" * 300, "../x", *texts])
    if field.type == field.TYPE_BYTES:
        return rng.choice([b"", b"\xff", old[:-1], old * 2, damaged_bytes(rng, old or b"x")])
    if field.type in (field.TYPE_FLOAT, field.TYPE_DOUBLE):
        return rng.choice(FLOATS)
    if field.type in (field.TYPE_UINT32, field.TYPE_UINT64):
        return _number_like(rng, old) % 2**32
    new = _number_like(rng, old)
    if field.type == field.TYPE_INT64 and rng.random() < 0.1:
        return rng.choice([2**40, 2**63 - 1, -(2**63)])
    return new if isinstance(new, bool) else min(max(new, -(2**31)), 2**31 - 1)


def damage_protobuf(rng, root):
    """Changes fields of a message in place, also those that it does not set yet."""
    for _ in range(_count(rng)):
        messages = list(_messages(root))
        texts = [x for each in messages for _, x in each.ListFields() if isinstance(x, str)]
        message = rng.choice(messages)
        present = [field for field, _ in message.ListFields()]
        fields = present if present and rng.random() < 0.6 else list(message.DESCRIPTOR.fields)
        if not fields:
            continue
        field = rng.choice(fields)
        value = getattr(message, field.name)
        if hasattr(value, "append"):
            if value and (field.message_type or rng.random() < 0.3):
                _change_list(rng, value)
            elif field.message_type:
                value.add()
            elif value:
                at = rng.randrange(len(value))
                value[at] = _scalar_for(rng, field, value[at], texts)
            else:
                value.append(_scalar_for(rng, field, b"" if field.type == 12 else 0, texts))
        elif field in present and (field.message_type or rng.random() < 0.15):
            message.ClearField(field.name)
        elif field.message_type:
            value.SetInParent()
        else:
            setattr(message, field.name, _scalar_for(rng, field, value, texts))


def _fields(table):
    for key, value in vars(table).items():
        if value is not None:
            yield table, key
            for inner in value if isinstance(value, list) else [value]:
                if hasattr(inner, "Pack"):
                    yield from _fields(inner)


_RARELY_READ = {"debugMetadataIndex", "hasRank", "externalBuffer", "offset", "size", "name"}


def damage_flatbuffer(rng, root):
    """Changes a model of LiteRT's object classes in place. It may then no longer pack."""
    for _ in range(_count(rng)):
        fields = list(_fields(root))
        weights = [
            0.2 if key in _RARELY_READ else 5 if "Options" in type(table).__name__ else 1
            for table, key in fields
        ]
        [(table, key)] = rng.choices(fields, weights)
        old = new = getattr(table, key)
        if isinstance(old, int | float):
            new = rng.randrange(210) if key == "builtinCode" else _number_like(rng, old)
            if key == "builtinCode":
                table.deprecatedBuiltinCode = min(new, 127)
        elif isinstance(old, bytes):
            new = rng.choice([None, b"", b"\xff", b"t0", b"t1"])
        elif not isinstance(old, list | np.ndarray) or not len(old) or rng.random() < 0.1:
            new = None
        elif key == "data":
            new = np.frombuffer(damaged_bytes(rng, bytes(old)), np.uint8)
        elif isinstance(old, list) or rng.random() < 0.3:
            _change_list(rng, new := list(old))
        else:
            new, at = old.tolist(), rng.randrange(len(old))
            new[at] = _number_like(rng, new[at])
        setattr(table, key, new)
