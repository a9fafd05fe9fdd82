"""A `Program`, one of a problem's own functions, as C. It does what `compiled/native.py` does for LLVM."""

from collections import Counter

import casadi as ca

from ustar.models.compiled.program import Program
from ustar.models.export.values import constant

_NAMED = "sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "tanh", "exp", "log", "sqrt", "fabs", "floor"
_TEMPLATES = {
    ca.OP_ADD: "{a} + {b}",
    ca.OP_SUB: "{a} - {b}",
    ca.OP_MUL: "{a} * {b}",
    ca.OP_DIV: "{a} / {b}",
    ca.OP_NEG: "-{a}",
    ca.OP_SQ: "{a} * {a}",
    ca.OP_TWICE: "{a} + {a}",
    ca.OP_INV: "1.0 / {a}",
    ca.OP_LT: "{a} < {b}",
    ca.OP_LE: "{a} <= {b}",
    ca.OP_EQ: "{a} == {b}",
    ca.OP_NE: "{a} != {b}",
    ca.OP_NOT: "{a} == 0",
    ca.OP_AND: "{a} != 0 && {b} != 0",
    ca.OP_OR: "{a} != 0 || {b} != 0",
    ca.OP_IF_ELSE_ZERO: "{a} != 0 ? {b} : 0.0",
    ca.OP_SIGN: "{a} > 0 ? 1.0 : {a} < 0 ? -1.0 : {a}",
    ca.OP_CONSTPOW: "pow({a}, {b})",
    **{getattr(ca, f"OP_{name.upper()}"): name + "({a})" for name in _NAMED},
    **{getattr(ca, f"OP_{name.upper()}"): name + "({a}, {b})" for name in ("atan2", "pow", "fmin", "fmax")},
}
DERIVATIVE_TEMPLATES = _TEMPLATES | {
    ca.OP_MUL: "{a} != 0 && {b} != 0 ? {a} * {b} : 0.0",
    ca.OP_DIV: "{a} != 0 ? {a} / {b} : 0.0",
}


def definition(name: str, program: Program) -> str:
    held, lines = dict[int, str](), list[str]()
    registers, read, written = set[int](), set[int](), Counter[int]()
    for operation, register, reads, number in program.instructions:
        if operation == ca.OP_CONST:
            held[register] = constant(number).code
        elif operation == ca.OP_INPUT:
            held[register] = f"in{reads[0]}[{reads[1]}]"
            read.add(reads[0])
        elif operation == ca.OP_OUTPUT:
            lines.append(f"out{reads[0]}[{reads[1]}] = {held[register]};")
            written[reads[0]] += 1
        else:
            a, b = held[reads[0]], held[reads[-1]]
            templates = DERIVATIVE_TEMPLATES if program.is_derivative and {a[0], b[0]} <= {"r", "i"} else _TEMPLATES
            lines.append(f"r{register} = {templates[operation].format(a=a, b=b)};")
            held[register] = f"r{register}"
            registers.add(register)
    inputs, outputs = range(len(program.argument_sizes)), list(enumerate(program.result_sizes))
    head = [f"double r{register};" for register in sorted(registers)]
    head += [f"(void)in{k};" for k in inputs if k not in read] + [f"(void)out{k};" for k, size in outputs if not size]
    head += [f"for (long i = 0; i < {size}; i++) out{k}[i] = 0.0;" for k, size in outputs if written[k] < size]
    parameters = [f"const double *in{k}" for k in inputs] + [f"double *out{k}" for k, _ in outputs]
    return "\n    ".join([f"static void {name}({', '.join(parameters)}) {{", *head, *lines]) + "\n}"
