"""What a served policy computes must stay translatable to C with no heap: counted loops over given arrays."""

import ast
import inspect

from ustar.models.policy import controller, neural, plan, train_law

_CONSTRUCTS = (
    ast.While,
    ast.List,
    ast.Dict,
    ast.Set,
    ast.ListComp,
    ast.GeneratorExp,
    ast.Lambda,
    ast.Try,
    ast.With,
    ast.Raise,
    ast.Starred,
    ast.NamedExpr,
)
_PRIMITIVES = {"range", "len", "min", "max", "abs", "int", "float", "bool", "call", "np.floor", "Point"}
_DISPATCHED = {
    "steer": [controller._control],
    "decide": [neural._decide_neural, plan._decide_plan, train_law._decide_train],
    "worth": [neural._worth_neural, plan._decide_plan, train_law._worth_train],
    "appraise": [neural._appraise_neural, plan._appraise_plan, train_law._appraise_train],
}


def test_the_served_kernels_keep_to_the_subset():
    waiting, seen = [controller.answer], set()
    while waiting:
        if (function := inspect.unwrap(waiting.pop())) in seen:
            continue
        seen.add(function)
        (definition,) = ast.parse(inspect.getsource(function)).body
        for node in (node for statement in definition.body for node in ast.walk(statement)):
            assert not isinstance(node, _CONSTRUCTS), f"{function.__name__}: {ast.unparse(node)}"
            if isinstance(node, ast.For):
                assert ast.unparse(node.iter).startswith("range("), function.__name__
            if isinstance(node, ast.Call):
                name = ast.unparse(node.func)
                if name not in _PRIMITIVES and not name.startswith("math."):
                    waiting += _DISPATCHED.get(name) or [function.__globals__[name]]
    assert {"project", "residual", "minimise", "evaluate_network", "find_set_point", "evaluate_train"} <= {
        function.__name__ for function in seen
    }
