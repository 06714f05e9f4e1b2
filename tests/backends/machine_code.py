"""Reads the machine code that nvcc made, and finds the path that a call takes through a kernel."""

import heapq
import re
import sysconfig
from pathlib import Path
from typing import NamedTuple

from project import run

LINE = re.compile(r"^\s+/\*([0-9a-f]{4,})\*/\s+(@!?\w+ )?\s*([A-Z][\w.]*)(.*?);", re.MULTILINE)

F64 = ("DADD", "DMUL", "DFMA")


class Instruction(NamedTuple):
    address: int
    guard: str
    opcode: str
    operands: str


def dump(option, *images):
    (tool,) = Path(sysconfig.get_path("platlib")).glob("nvidia/*/bin/cuobjdump")
    return "".join(run(tool, option, image, NVDISASM_PATH=str(tool.parent)) for image in images)


def disassemble(*images):
    """The instructions, by architecture and by kernel."""
    code = {}
    for section in dump("--dump-sass", *images).split("\n\tcode for ")[1:]:
        architecture, *functions = section.split("Function : ")
        for function in functions:
            name, text = function.split("\n", 1)
            code.setdefault(architecture.split()[0], {})[name] = [
                Instruction(int(address, 16), *rest) for address, *rest in LINE.findall(text)
            ]
    return code


def successors(kernel, index):
    """None stands for the end of the thread."""
    _, guard, opcode, operands = kernel[index]
    if opcode == "EXIT":
        return [None, index + 1] if guard else [None]
    if not opcode.startswith("BRA"):
        return [index + 1]
    *conditions, target = operands.split(",")
    target = int(target, 16) // 16
    if opcode == "BRA.DIV":  # for a warp that has come apart
        return [index + 1]
    return [target, index + 1] if guard or conditions else [target]


def before_the_wait(kernel):
    """All that a thread can run ahead of `griddepcontrol.wait`."""
    seen, pending = set(), [0]
    while pending:
        index = pending.pop()
        if index is not None and index not in seen and kernel[index].opcode != "ACQBULK":
            seen.add(index)
            pending += successors(kernel, index)
    return [kernel[index] for index in seen]


def usual_path(kernel, work):
    """The shortest way through that takes no rare step, and does all of a call's work.

    `work` says how many instructions of each kind a thread of that call can't do without, by the
    start of their opcodes. A branch that is not taken and an instruction that is masked both count.
    A subroutine, as for a subnormal quotient, is rare. So is f64, unless the work has some.
    """
    rare = ("CALL",) if work.keys() & F64 else ("CALL", *F64)
    queue, came_from = [(1, 0, tuple(work.values()), ())], {}
    while queue:
        length, index, left, before = heapq.heappop(queue)
        if (state := (index, left)) in came_from:
            continue
        came_from[state] = before
        if kernel[index].opcode.startswith(rare) and not kernel[index].guard:
            continue
        opcode = kernel[index].opcode + " "
        left = tuple(
            max(n - opcode.startswith(kind), 0) for kind, n in zip(work, left, strict=True)
        )
        for after in successors(kernel, index):
            if after is not None:
                heapq.heappush(queue, (length + 1, after, left, state))
            elif not any(left):
                path = []
                while state:
                    path.append(kernel[state[0]])
                    state = came_from[state]
                return path[::-1]
    raise LookupError(f"no path does {work}")
