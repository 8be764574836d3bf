"""These counts come from a program's optimised HLO. XLA has no cost analysis for a card that is only described."""

import dataclasses
import json
import math
import re

from cards import FUSED_ATTENTION

BYTES = {"pred": 1, "s8": 1, "u8": 1, "bf16": 2, "f16": 2, "f32": 4, "s32": 4, "u32": 4, "s64": 8, "u64": 8}
# These name arrays or order the work, and move nothing themselves.
FREE = ("parameter", "constant", "tuple", "get-tuple-element", "bitcast", "while", "partition-id", "all-reduce-done")
# A kernel of nothing but these only rearranges an array.
REARRANGING = {"copy", "transpose", "pad", "slice", "concatenate", "reshape"}
# An array is large from this size, which is several times that of the largest weight.
LARGE_BYTES = 16 << 20

COMPUTATION = re.compile(r"(ENTRY )?%([\w.-]+) \(")
INSTRUCTION = re.compile(r"\s+(?:ROOT )?%([\w.-]+) = (.*?) ([\w-]+)\((.*?)\)(?:, (.*))?$")


@dataclasses.dataclass(frozen=True)
class Array:
    dtype: str
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bytes(self) -> int:
        return BYTES[self.dtype] * self.size


@dataclasses.dataclass(frozen=True)
class Instruction:
    opcode: str
    results: list[Array]
    operands: list[Array]
    attributes: str

    def attribute(self, pattern: str) -> str:
        match = re.search(pattern, self.attributes)
        return match[1] if match else ""

    @property
    def target(self) -> str:
        return self.attribute(r'custom_call_target="([^"]+)"')


@dataclasses.dataclass
class Counts:
    """All are for one device and one call, with each loop's body counted as often as it runs."""

    flops: float = 0  # of matmuls, convolutions and fused attention; a multiply-add is two
    float32_flops: float = 0  # those of them with float32 operands
    bytes_moved: float = 0  # every kernel's operands and results, as if no cache held any
    bytes_rearranged: float = 0  # those of them that kernels move which only copy or transpose a large array
    fused_attentions: int = 0  # forward and backward
    all_reduces: int = 0


def count(text: str) -> Counts:
    computations, entry = _parse(text)
    counts = Counts()

    def add_arithmetic(instruction: Instruction, times: int) -> None:
        flops = times * _flops(instruction)
        counts.flops += flops
        if flops and instruction.operands[0].dtype == "f32":
            counts.float32_flops += flops

    def visit(name: str, times: int) -> None:
        for instruction in computations[name]:
            if instruction.opcode == "while":
                trips = int(instruction.attribute(r'"known_trip_count":\{"n":"(\d+)"'))
                visit(instruction.attribute(r"body=%([\w.-]+)"), times * trips)
            if instruction.opcode in FREE:
                continue
            parts = [instruction]
            if instruction.opcode == "fusion":
                parts = computations[instruction.attribute(r"calls=%([\w.-]+)")]
            for part in parts:
                add_arithmetic(part, times)
            moved = times * _bytes_moved(instruction, parts)
            counts.bytes_moved += moved
            is_large = sum(array.bytes for array in instruction.results) >= LARGE_BYTES
            if is_large and {part.opcode for part in parts} <= {*REARRANGING, *FREE}:
                counts.bytes_rearranged += moved
            counts.fused_attentions += times * instruction.target.startswith(FUSED_ATTENTION)
            counts.all_reduces += times if instruction.opcode in ("all-reduce", "all-reduce-start") else 0

    visit(entry, 1)
    return counts


def _parse(text: str) -> tuple[dict[str, list[Instruction]], str]:
    """Returns each computation's instructions, and the name of the one at which the program starts."""
    computations: dict[str, list[Instruction]] = {}
    results: dict[str, list[Array]] = {}
    name = entry = ""
    for line in text.splitlines():
        if match := COMPUTATION.match(line):
            name = match[2]
            entry = name if match[1] else entry
            computations[name] = []
        elif name and (match := INSTRUCTION.match(line)):
            results[match[1]] = [
                Array(dtype, tuple(map(int, filter(None, sides.split(",")))))
                for dtype, sides in re.findall(r"(\w+)\[([\d,]*)\]", match[2])
            ]
            operands = [array for operand in re.findall(r"%([\w.-]+)", match[4]) for array in results[operand]]
            computations[name].append(Instruction(match[3], results[match[1]], operands, match[5] or ""))
    return computations, entry


def _bytes_moved(kernel: Instruction, parts: list[Instruction]) -> int:
    """Leaves out a library's workspace, and what a slice of a loop's input does not read."""
    results = kernel.results[:-1] if kernel.target else kernel.results
    slices = [part for part in parts if part.opcode == "dynamic-slice"]
    unread = sum(part.operands[0].bytes - part.results[0].bytes for part in slices)
    read = sum(array.bytes for array in kernel.operands)
    return max(read - unread, 0) + sum(array.bytes for array in results)


def _flops(instruction: Instruction) -> float:
    target = instruction.target
    operands = instruction.operands
    if instruction.opcode == "dot":
        summed = json.loads(f"[{instruction.attribute(r'lhs_contracting_dims=.([0-9,]*)')}]")
    elif target.startswith("__cublas"):
        summed = json.loads(instruction.attribute(r'"lhs_contracting_dimensions":(\[.*?\])'))
    elif target.startswith("__cudnn$conv"):
        return _convolution_flops(instruction)
    elif target.startswith(FUSED_ATTENTION):
        # Two products forward and four backward. cuDNN's recomputing of the scores is not the model's work.
        tokens = operands[1].shape[1]
        return (4 if "Backward" in target else 2) * 2 * operands[0].size * tokens
    else:
        return 0
    return 2 * instruction.results[0].size * math.prod(operands[0].shape[int(axis)] for axis in summed)


def _convolution_flops(call: Instruction) -> float:
    """Either gradient of a convolution takes the arithmetic of the convolution itself."""
    if "BackwardInput" in call.target:
        output, kernel = call.operands[:2]
    elif "BackwardFilter" in call.target:
        output = call.operands[1]
        kernel = call.results[0]
    else:
        output = call.results[0]
        kernel = call.operands[1]
    output_channels = kernel.shape[call.attribute(r"dim_labels=\w+?_(\w+)->").index("o")]
    return 2 * output.size * kernel.size / output_channels
