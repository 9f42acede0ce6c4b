"""Compiles an ONNX graph to one static C function, with emx-onnx-cgen.

The generator gives every tensor its own memory, which adds up to several times what a small chip
has. So its output is edited: tensors that are never needed at the same time share a union.
"""

import math
import re
from collections import defaultdict
from typing import NamedTuple

import onnx
import onnxslim
from emx_onnx_cgen.compiler import Compiler, CompilerOptions

from stgraph_kd.exporting.int8 import pack_int8

_TEMPORARY = re.compile(r"    (\w+) (tmp\d+\w*)((?:\[\d+\])+);")
_CALL = re.compile(r"    (\w+)\((.*)\);")
_HELPER = re.compile(r"^static inline \w+ (ref_\w+)\(.*?^}\n", re.MULTILINE | re.DOTALL)
_OPERATOR = re.compile(r"^(EMX_NODE_FN [^\n]*\n)(.*?^}\n)", re.MULTILINE | re.DOTALL)
_CONSTANT = re.compile(r"of_[a-z]+_weight\d+\w*")
_ONLY_RESHAPES = ("_reshape", "_squeeze", "_unsqueeze", "_flatten", "_identity")
_BYTES = {"bool": 1, "int8_t": 1, "int64_t": 8}

#: A function's name and its arguments, the outputs last.
Call = tuple[str, list[str]]


class Function(NamedTuple):
    """The C source of one compiled graph, and its sizes."""

    #: The `#include` lines and the scalar helpers, kept apart because functions share many of them.
    includes: list[str]
    helpers: list[str]
    source: str
    stack_bytes: int
    constant_bytes: int
    operations: int


def generate_function(model: onnx.ModelProto, name: str, *, int8: bool) -> Function:
    """Compile a model to a C function called `name`, with int8 weights if `int8` is set."""
    model = onnxslim.slim(model)
    if int8:
        pack_int8(model.graph, in_one_step=True)
    for node in model.graph.node:
        node.name = node.op_type
    options = CompilerOptions(
        model_name=name, large_weight_threshold=0, large_temp_threshold_bytes=2**31
    )
    text = re.sub(r"/\*.*?\*/\n", "", Compiler(options).compile(model), flags=re.DOTALL)
    helpers = [match[0] for match in _HELPER.finditer(text)]
    includes = re.findall(r"^#include .*", text, re.MULTILINE)
    text = re.sub(r"^(#|extern ).*\n", "", _HELPER.sub("", text), flags=re.MULTILINE)
    text = re.sub(r"\b(weight|node)(?=\d)", rf"{name}_\1", text)
    definitions, _, _ = text.partition(f"_Bool {name}_load(")
    signature, *lines = text[text.index(f"\nvoid {name}(") :].strip().splitlines()
    body, stack_bytes = _share_memory(lines[:-1])

    for function in re.findall(r"^EMX_NODE_FN void (\w+)\(", definitions, re.MULTILINE):
        if f"    {function}(" not in body:
            unused = rf"^EMX_NODE_FN void {function}\(.*?^}}\n"
            definitions = re.sub(unused, "", definitions, flags=re.MULTILINE | re.DOTALL)
    definitions = re.sub("^const ", "static const ", definitions, flags=re.MULTILINE)
    definitions = _OPERATOR.sub(_mark_unused_parameters, definitions)
    signature = signature.replace("restrict ", "")
    source = f"{definitions}\nstatic EMX_NOINLINE {signature}\n{body}\n}}\n"
    return Function(
        includes=includes,
        helpers=helpers,
        source=re.sub(r"\n{3,}", "\n\n", source).strip(),
        stack_bytes=stack_bytes,
        constant_bytes=sum(onnx.numpy_helper.to_array(t).nbytes for t in model.graph.initializer),
        operations=len(_CALL.findall(body)),
    )


def _mark_unused_parameters(operator: re.Match[str]) -> str:
    """Return a matched C function with a `(void)` cast of each unused array parameter."""
    head, body = operator.groups()
    unused = [name for name in re.findall(r"(\w+)\[", head) if not re.search(rf"\b{name}\b", body)]
    return head + "".join(f"    (void){name};\n" for name in unused) + body


def _share_memory(lines: list[str]) -> tuple[str, int]:
    """Return a C function's body with temporary tensors sharing memory, and their stack bytes."""
    declared = {match[2]: match for line in lines if (match := _TEMPORARY.fullmatch(line))}
    sizes = {
        name: _BYTES.get(match[1], 4) * math.prod(map(int, re.findall(r"\d+", match[3])))
        for name, match in declared.items()
    }
    # A reshaped tensor is the memory of its source, under another shape.
    owners = {name: name for name in declared}
    calls = []
    for line in lines[len(declared) :]:
        call = _CALL.fullmatch(line)
        assert call, f"emx-onnx-cgen has changed its output: {line}"
        arguments = call[2].split(", ")
        if call[1].endswith(_ONLY_RESHAPES) and {arguments[0], arguments[-1]} <= declared.keys():
            owners[arguments[-1]] = owners[arguments[0]]
        else:
            calls.append((call[1], arguments))

    calls = _defer_constant_calls(calls, owners)
    uses = defaultdict(list)
    for step, (_, arguments) in enumerate(calls):
        for name in filter(owners.get, arguments):
            uses[owners[name]].append(step)
    # Each tensor, the largest first, goes into the first union of its type that is free for the
    # tensor's whole lifetime. A union is its C type, the steps at which it is busy, and its bytes.
    unions: list[tuple[str, set[int], int]] = []
    union_of = {}
    for name in sorted(uses, key=lambda name: -sizes[name]):
        c_type = declared[name][1]
        lifetime = set(range(uses[name][0], uses[name][-1] + 1))
        free = [
            i
            for i, (union_type, busy, _) in enumerate(unions)
            if union_type == c_type and not busy & lifetime
        ]
        if not free:
            unions.append((c_type, set(), sizes[name]))
        union_of[name] = free[0] if free else len(unions) - 1
        unions[union_of[name]][1].update(lifetime)

    members = defaultdict(list)
    renamed = {}
    for number, (name, match) in enumerate(declared.items()):
        union = union_of.get(owners[name])
        if union is not None:
            members[union].append(f"{match[1]} t{number}{match[3]};")
            renamed[name] = f"u{union}.t{number}"
    body = [f"    union {{ {' '.join(members[union])} }} u{union};" for union in sorted(members)]
    for function, arguments in calls:
        # C99 does not let an array of arrays gain a const by itself.
        casts = [
            name if _CONSTANT.fullmatch(name) else f"(void *){renamed.get(name, name)}"
            for name in arguments
        ]
        body.append(f"    {function}({', '.join(casts)});")
    return "\n".join(body), sum(size for _, _, size in unions)


def _defer_constant_calls(calls: list[Call], owners: dict[str, str]) -> list[Call]:
    """Reorder calls so that each constant is computed just before its first use.

    The generator unpacks all weights first, and so would hold them all in memory at once. `owners`
    maps each temporary tensor to the tensor whose memory it uses.
    """
    waiting: dict[str, list[Call]] = {}
    ordered = []
    for call in calls:
        *inputs, output = (owners.get(name, name) for name in call[1])
        is_constant = all(name in waiting or "_weight" in name for name in inputs)
        needed = [deferred for name in inputs for deferred in waiting.pop(name, ())]
        if is_constant and output in owners:
            waiting[output] = [*needed, call]
        else:
            ordered += [*needed, call]
    return ordered
