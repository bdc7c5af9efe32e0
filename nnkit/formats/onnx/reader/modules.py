"""The PyTorch module that each node of a file is part of, such as `blocks.1.attn`.

The dynamo exporter says so in a node's metadata, and the legacy one in its name. Without either,
the weights' names tell, and the nodes between two weights get the module that holds both.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from nnkit.formats.onnx.records import Operator
from nnkit.ir import SourceNames, common_module, enclosing_modules
from nnkit.ops import OPS

_SCOPES, _CLASSES = "pkg.torch.onnx.name_scopes", "pkg.torch.onnx.class_hierarchy"
_QUOTED = re.compile(r"'([^']*)'")
# Quantizers add a suffix.
_WEIGHT = re.compile(r"(.+)\.(?:weight|bias|gamma|beta|running_mean|running_var)\w*", re.DOTALL)
# An inliner puts a prefix before the names in a branch.
_PATH = re.compile(r"(?:\w*__)?(/.*)", re.DOTALL)
_INDEXED = re.compile(r"([^.]+)(?:\.\d+)+(?:_\d+)?")
_READS_SHAPE = ("Shape", "Size")
_MOST_STEPS = 32


class Modules:
    """For `operators` in running order, of a graph with these inputs and outputs."""

    def __init__(
        self, operators: Sequence[Operator], constants: Collection[str], outputs: Sequence[str]
    ) -> None:
        self._operators, self._constants, self._outputs = operators, constants, set(outputs)
        self._makers = {name: each for each in operators for name in each.outputs if name}
        self._users: dict[str, list[Operator]] = defaultdict(list)
        self._data: set[Operator] = set()
        """Those that depend on the elements of an input, and not only on shapes and constants."""
        for each in operators:
            for name in dict.fromkeys(_operands(each)):
                self._users[name].append(each)
            if each.op not in _READS_SHAPE and any(map(self._is_data, _operands(each))):
                self._data.add(each)
        self._classes: dict[str, str] = {}
        self._stated = self._from_node_names() | self._from_metadata()
        self._weighted = self._from_weights()
        self.paths = self._weighted | self._stated
        for each, path in self._weighted.items():
            # The dynamo exporter gives a convolution the scope of the norm that it folds into it.
            if each.op.startswith("Conv") and "batch_norm" in each.metadata.get(_SCOPES, ""):
                self.paths[each] = path
        if any(self.paths.values()):
            self._fill_gaps()

    def names(self) -> SourceNames:
        """A module that is only inferred has no certain end, so it names no tensor."""
        results: dict[str, dict[str, None]] = defaultdict(dict)
        certain = {m for path in set(self._stated.values()) for m in enclosing_modules(path)}
        certain.update(self._weighted.values())
        others: dict[str, dict[str, None]] = defaultdict(dict)
        for each in self._operators:
            for name in filter(None, each.outputs):
                for module in certain.intersection(self._modules_left_by(each, name)):
                    (results if each in self._data else others)[module][name] = None
        outputs = others | results
        nodes: dict[str, dict[str, None]] = defaultdict(dict)
        for each in self._operators:
            nodes[each.name].update(dict.fromkeys(filter(None, each.outputs)))
        taken = {"", *self._makers, *self._users, *self._constants}
        named = {k: tuple(v) for k, v in sorted((outputs | nodes).items()) if v and k not in taken}
        return SourceNames(named, self._classes)

    def _modules_left_by(self, maker: Operator, name: str) -> set[str]:
        paths = {self.paths.get(maker, ""), self._stated.get(maker, "")}
        readers = [user for user in self._users[name] if user.op not in _READS_SHAPE]
        if name in self._outputs:
            return {module for path in paths for module in enclosing_modules(path)}
        inner = enclosing_modules(common_module(self.paths.get(user, "") for user in readers))
        own = {module for path in paths for module in enclosing_modules(path)}
        return own.difference(inner) if readers else set()

    def _is_data(self, name: str) -> bool:
        if name in self._makers:
            return self._makers[name] in self._data
        return name not in self._constants

    def _from_metadata(self) -> dict[Operator, str]:
        paths = {}
        for each in self._operators:
            # The first scope is the whole model, and the last one the op.
            scopes = _QUOTED.findall(each.metadata.get(_SCOPES, ""))[:-1]
            if scopes and not scopes[0]:
                paths[each] = scopes[-1]
                classes = _QUOTED.findall(each.metadata.get(_CLASSES, ""))
                for scope, name in zip(scopes[1:], classes[1:], strict=False):
                    self._classes[scope] = name.rpartition(".")[2]
        return paths

    def _from_node_names(self) -> dict[Operator, str]:
        scopes = {}
        for each in self._operators:
            if match := _PATH.match(each.name) or _PATH.match(each.label):
                scopes[each] = match[1].rpartition("/")[0]
        parents = {scope.rpartition("/")[0] for scope in scopes.values()}
        paths = {}
        for scope in set(scopes.values()):
            # The second call of `attn` is `attn_1`, but its children stay under `attn`.
            first, _, call = scope.rpartition("_")
            is_repeat = call.isdecimal() and first and first in parents and scope not in parents
            paths[scope] = _dotted(first if is_repeat else scope)
        return {each: paths[scope] for each, scope in scopes.items()}

    def _from_weights(self) -> dict[Operator, str]:
        owners = {name: m[1] for name in self._constants if (m := _WEIGHT.fullmatch(name))}
        paths = {}
        for each in self._operators:
            # Exporters merge equal weights, so a shared one may bear another module's name.
            own = (owners[x] for x in each.inputs if x in owners and len(self._users[x]) == 1)
            path = next(own, None)
            if each not in self._data:
                for name in each.outputs:
                    if owner := (match[1] if (match := _WEIGHT.fullmatch(name)) else path):
                        owners[name] = owner
            elif path is not None:
                paths[each] = path
                paths |= dict.fromkeys(self._products_before_bias(each), path)
        # Any one name may look like a parameter's by chance.
        return paths if len(set(paths.values())) > 1 else {}

    def _products_before_bias(self, add: Operator) -> list[Operator]:
        """A Linear's weights lose their name when the exporter transposes them."""
        makers = (self._makers.get(name) for name in add.inputs if len(self._users[name]) == 1)
        return [each for each in makers if each and (each.op, add.op) == ("MatMul", "Add")]

    def _fill_gaps(self) -> None:
        paths, known = self.paths, dict(self.paths)
        data = [each for each in self._operators if each in self._data]
        before, after = dict(known), dict(known)
        place = {each: number for number, each in enumerate(self._operators)}
        for each in reversed(data):
            if users := [user for user in self._users_of(each) if user in self._data]:
                after.setdefault(each, after.get(min(users, key=place.__getitem__), ""))
        for each in data:
            makers = {self._makers[x] for x in _operands(each) if x in self._makers} & self._data
            if each in known or not makers:
                continue
            before[each] = before.get(max(makers, key=place.__getitem__), "")
            between = common_module([before[each], after.get(each, "")])
            # A residual sum and an activation close the module that their operands come from.
            joined = common_module(paths.get(maker, "") for maker in makers)
            if len(makers) > 1:
                paths[each] = max(between, joined, key=len)
            elif each.op in OPS and OPS[each.op].family == "activation":
                beside = joined.rpartition(".")[0] if makers <= known.keys() else joined
                paths[each] = max(between, beside, key=len)
            else:
                paths[each] = between
        for each in reversed(self._operators):
            if each not in self._data and each not in known:
                paths[each] = common_module(paths.get(user, "") for user in self._users_of(each))

    def _users_of(self, operator: Operator) -> list[Operator]:
        return [user for name in operator.outputs if name for user in self._users[name]]


def _operands(operator: Operator) -> Iterable[str]:
    return filter(None, operator.inputs + operator.captures)


def _dotted(scope: str) -> str:
    """`/stages/stages.0/attn` is `stages.0.attn`: a numbered child repeats its parent's name."""
    steps: list[str] = []
    for step in filter(None, scope.split("/", _MOST_STEPS)):
        if steps and _INDEXED.fullmatch(step) and step.startswith(f"{steps[-1]}."):
            steps.pop()
        steps.append(step)
    return ".".join(steps)
