"""A `Program` as machine code, through numba's LLVM binding.

Going to LLVM directly takes milliseconds where numba takes seconds on straight-line code. Only operation
codes and numbers reach the compiler.
"""

import ctypes
import hashlib
import struct
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import Any

import casadi as ca
import llvmlite.binding as llvm
import numpy as np

from ustar.models.arrays import Floats
from ustar.models.compiled import objects
from ustar.models.compiled.program import Instruction, Program, flatten

llvm.initialize_native_target()
llvm.initialize_native_asmprinter()

_TRIPLE, _CPU, _FEATURES = llvm.get_process_triple(), llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten()
_COMPILER = f"{llvm.llvm_version_info} {_TRIPLE} {_CPU} {_FEATURES}"
_OPTIMISE_UP_TO = 30_000  # instructions; past this, optimising takes seconds
# Instructions in a basic block, and its end, by whether the code is optimised. LLVM's scheduler is slow on long blocks,
# and CasADi's order runs faster than its own. The optimiser would join blocks that end in a plain `br`.
_BLOCKS = {False: (500, "br label %{}"), True: (6, 'callbr void asm sideeffect "", ""() to label %{} []')}

_SELECT = "{r} = select i1 {r}c, double"
_TRUTH = "{r} = uitofp i1 {r}c to double"
_BOTH = "{r}a = fcmp une double {a}, 0.0\n{r}b = fcmp une double {b}, 0.0\n"
_TEMPLATES = {
    ca.OP_ADD: "{r} = fadd double {a}, {b}",
    ca.OP_SUB: "{r} = fsub double {a}, {b}",
    ca.OP_MUL: "{r} = fmul double {a}, {b}",
    ca.OP_DIV: "{r} = fdiv double {a}, {b}",
    ca.OP_NEG: "{r} = fneg double {a}",
    ca.OP_SQ: "{r} = fmul double {a}, {a}",
    ca.OP_TWICE: "{r} = fadd double {a}, {a}",
    ca.OP_INV: "{r} = fdiv double 1.0, {a}",
    ca.OP_LT: "{r}c = fcmp olt double {a}, {b}\n" + _TRUTH,
    ca.OP_LE: "{r}c = fcmp ole double {a}, {b}\n" + _TRUTH,
    ca.OP_EQ: "{r}c = fcmp oeq double {a}, {b}\n" + _TRUTH,
    ca.OP_NE: "{r}c = fcmp une double {a}, {b}\n" + _TRUTH,
    ca.OP_NOT: "{r}c = fcmp oeq double {a}, 0.0\n" + _TRUTH,
    ca.OP_AND: _BOTH + "{r}c = and i1 {r}a, {r}b\n" + _TRUTH,
    ca.OP_OR: _BOTH + "{r}c = or i1 {r}a, {r}b\n" + _TRUTH,
    ca.OP_IF_ELSE_ZERO: "{r}c = fcmp une double {a}, 0.0\n" + _SELECT + " {b}, double 0.0",
    ca.OP_SIGN: "{r}c = fcmp one double {a}, 0.0\n"
    "{r}a = call double @llvm.copysign.f64(double 1.0, double {a})\n" + _SELECT + " {r}a, double {a}",
}
_DERIVATIVE_TEMPLATES = _TEMPLATES | {
    ca.OP_MUL: _BOTH + "{r}c = and i1 {r}a, {r}b\n{r}v = fmul double {a}, {b}\n" + _SELECT + " {r}v, double 0.0",
    ca.OP_DIV: "{r}c = fcmp une double {a}, 0.0\n{r}v = fdiv double {a}, {b}\n" + _SELECT + " {r}v, double 0.0",
}
_FUNCTIONS = {
    **{getattr(ca, f"OP_{n.upper()}"): f"llvm.{n}.f64" for n in ("sin", "cos", "exp", "log", "sqrt", "fabs")},
    **{getattr(ca, f"OP_{n.upper()}"): n for n in ("tan", "asin", "acos", "atan", "sinh", "cosh", "tanh")},
    ca.OP_ATAN2: "atan2",
    ca.OP_FLOOR: "llvm.floor.f64",
    ca.OP_POW: "llvm.pow.f64",
    ca.OP_CONSTPOW: "llvm.pow.f64",
    ca.OP_FMIN: "llvm.minnum.f64",
    ca.OP_FMAX: "llvm.maxnum.f64",
}


class _Engine:
    def __init__(self, key: str, text: str, optimised: bool) -> None:
        self._context = llvm.create_context()
        machine = llvm.Target.from_triple(_TRIPLE).create_target_machine(
            cpu=_CPU, features=_FEATURES, opt=int(optimised), jit=True
        )
        if not (compiled := objects.find(key)):
            with llvm.parse_assembly(text, self._context) as module:
                module.triple, module.data_layout = _TRIPLE, str(machine.target_data)
                objects.keep(key, compiled := machine.emit_object(module))
        self._jit = llvm.create_mcjit_compiler(llvm.parse_assembly("", self._context), machine)
        self._jit.add_object_file(llvm.ObjectFileRef.from_data(compiled))
        self._jit.finalize_object()
        self.one: int = self._jit.get_function_address("one")
        self.rows = ctypes.CFUNCTYPE(None, ctypes.c_int64, ctypes.c_char_p)(self._jit.get_function_address("rows"))

    def __del__(self, is_exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        # The module lives in the context, so the compiler that owns it goes first.
        if (jit := self.__dict__.get("_jit")) and not is_exiting():
            jit.close()


@lru_cache(128)
def _slot(key: str) -> list[_Engine]:
    """Room for the engine of one text: a job compiles the same functions for its solver and for its verdict."""
    return []


class Native:
    """`void f(double *arguments..., double *results...)` at `address`, valid while this object lives.

    No result may overlap an argument.
    """

    def __init__(self, program: Program) -> None:
        self.argument_sizes, self.result_sizes = program.argument_sizes, program.result_sizes
        self.operations = len(program.instructions)
        optimised = self.operations <= _OPTIMISE_UP_TO
        text = _module(program, optimised)
        key = hashlib.sha256(f"{_COMPILER} {text}".encode()).hexdigest()
        if not (slot := _slot(key)):
            slot.append(_Engine(key, text, optimised))
        self._engine = slot[0]
        self.address, self._rows = self._engine.one, self._engine.rows

    @classmethod
    def of(cls, arguments: Sequence[ca.SX], results: Sequence[ca.SX], is_derivative: bool = False) -> "Native":
        return cls(flatten(arguments, results, is_derivative))

    def run(self, count: int, places: Sequence[int]) -> None:
        """Run on `count` rows. `places` has an address and a stride in bytes for each argument and result."""
        self._rows(count, struct.pack(f"{len(places)}q", *places))

    def __call__(self, *arguments: Any) -> list[Floats]:
        """Results shaped (rows, size), for arguments with one row or with one for each result row."""
        arrays = [
            np.ascontiguousarray(argument, float).reshape(-1, size) if size else np.zeros((1, 1))
            for argument, size in zip(arguments, self.argument_sizes, strict=True)
        ]
        (count,) = np.broadcast_shapes(*(array.shape[:1] for array in arrays))
        results = [np.empty((count, size)) for size in self.result_sizes]
        places = [(a.ctypes.data, a.shape[1] * 8 if len(a) > 1 else 0) for a in (*arrays, *results)]
        self.run(count, [number for place in places for number in place])
        return results


class Code:
    """Keeps functions alive for the kernels that hold only their addresses."""

    def __init__(self) -> None:
        self._functions: dict[int, tuple[Native, Callable[[], Program]]] = {}

    def __contains__(self, address: int) -> bool:
        return address in self._functions

    def add(self, arguments: Sequence[ca.SX], results: Sequence[ca.SX], is_derivative: bool = False) -> int:
        program = partial(flatten, arguments, results, is_derivative)
        function = Native(program())
        self._functions[function.address] = function, program
        return function.address

    def share(self, other: "Code") -> None:
        self._functions |= other._functions

    def function(self, address: int) -> Native:
        return self._functions[address][0]

    def program(self, address: int) -> Program:
        return self._functions[address][1]()

    def operations(self, *addresses: int) -> int:
        return sum(self.function(address).operations for address in addresses if address)


def _module(program: Program, optimised: bool) -> str:
    count = len(program.argument_sizes) + len(program.result_sizes)
    declarations = {"declare double @llvm.copysign.f64(double, double)"}
    declarations.add("declare void @llvm.memset.p0.i64(ptr, i8, i64, i1)")
    body = list(_body(program, declarations, *_BLOCKS[optimised]))
    parameters = ", ".join(f"ptr %p{k}" for k in range(count))
    places = [
        f"%a{k} = getelementptr i64, ptr %places, i64 {2 * k}\n%b{k} = load ptr, ptr %a{k}, align 1\n"
        f"%c{k} = getelementptr i64, ptr %places, i64 {2 * k + 1}\n%d{k} = load i64, ptr %c{k}, align 1\n"
        f"%e{k} = mul i64 %d{k}, %row\n%p{k} = getelementptr i8, ptr %b{k}, i64 %e{k}"
        for k in range(count)
    ]
    return "\n".join(
        [
            *sorted(declarations),
            f"define void @one({parameters.replace('ptr', 'ptr noalias')}) nounwind {{",
            *body,
            "ret void\n}",
            "define void @rows(i64 %count, ptr %places) nounwind {\nfirst:\nbr label %test",
            "test:\n%row = phi i64 [0, %first], [%next, %again]\n%more = icmp slt i64 %row, %count",
            "br i1 %more, label %again, label %done\nagain:",
            *places,
            f"call void @one({parameters})\n%next = add i64 %row, 1\nbr label %test\ndone:\nret void\n}}",
        ]
    )


def _storing_early(program: Program) -> Iterator[Instruction]:
    """Each output straight after its value: thousands that wait, as in a Hessian, are slow to compile."""
    groups: list[list[Instruction]] = []
    latest: dict[int, list[Instruction]] = {}
    for instruction in program.instructions:
        if instruction.operation != ca.OP_OUTPUT:
            groups.append([])
            latest[instruction.register] = groups[-1]
        latest[instruction.register].append(instruction)
    return chain.from_iterable(groups)


def _body(program: Program, declarations: set[str], block: int, jump: str) -> Iterator[str]:
    first_result = len(program.argument_sizes)
    unwritten = list(program.result_sizes)
    for instruction in program.instructions:
        if instruction.operation == ca.OP_OUTPUT:
            unwritten[instruction.reads[0]] -= 1
    for k, size in enumerate(program.result_sizes):
        if unwritten[k]:
            yield f"call void @llvm.memset.p0.i64(ptr %p{first_result + k}, i8 0, i64 {8 * size}, i1 false)"
    templates = _DERIVATIVE_TEMPLATES if program.is_derivative else _TEMPLATES
    held: dict[int, str] = {}
    for k, (operation, register, reads, constant) in enumerate(_storing_early(program)):
        name = f"%v{k}"
        if k % block == block - 1:
            yield jump.format(f"block{k}") + f"\nblock{k}:"
        if operation == ca.OP_OUTPUT:
            yield f"{name} = getelementptr double, ptr %p{first_result + reads[0]}, i64 {reads[1]}"
            yield f"store double {held[register]}, ptr {name}"
            continue
        if operation == ca.OP_CONST:
            name = "0x" + struct.pack(">d", constant).hex()
        elif operation == ca.OP_INPUT:
            yield f"{name}a = getelementptr double, ptr %p{reads[0]}, i64 {reads[1]}"
            yield f"{name} = load double, ptr {name}a"
        elif operation in _FUNCTIONS:
            function = _FUNCTIONS[operation]
            declarations.add(f"declare double @{function}({', '.join(['double'] * len(reads))})")
            yield f"{name} = call double @{function}({', '.join('double ' + held[r] for r in reads)})"
        else:
            a, b = held[reads[0]], held[reads[-1]]
            yield (templates if a[0] == b[0] == "%" else _TEMPLATES)[operation].format(r=name, a=a, b=b)
        held[register] = name
