"""The pattern matcher that the passes are written with."""

from tests.support.checks import network
from trtdsl import ops
from trtdsl.network import graph_of
from trtdsl.passes.match import Pattern, rule


def kinds_after(run, function):
    return [node.op.kind for node in run(graph_of(network(function, (2,)))).layers]


def without_inner(shared):
    pattern = Pattern("relu", Pattern("relu", shared=shared))
    return rule(pattern)(lambda _, inner: ops.relu(inner.x))


def test_a_chain_is_matched_through_earlier_replacements():
    assert kinds_after(without_inner(False), lambda x: ops.relu(ops.relu(ops.relu(x)))) == ["relu"]


def test_a_layer_that_something_else_reads_matches_only_if_shared():
    def both(x):
        return (inner := ops.relu(x)), ops.relu(inner)

    graph = graph_of(network(both, (2,)))
    assert without_inner(False)(graph) is graph
    changed = without_inner(True)(graph)
    assert [node.inputs for node in changed.layers] == [(changed.inputs["x"],)] * 2


def test_operands_in_either_order():
    pattern = Pattern("add", Pattern("relu"), Pattern("tanh"), commutes=True)
    run = rule(pattern)(lambda _, relu, tanh: ops.neg(tanh.node.outputs[0]))
    assert kinds_after(run, lambda x: ops.relu(x) + ops.tanh(x)) == ["tanh", "neg"]
    assert kinds_after(run, lambda x: ops.tanh(x) + ops.relu(x)) == ["tanh", "neg"]
    assert kinds_after(run, lambda x: ops.tanh(x) + ops.tanh(x)) == ["tanh", "tanh", "add"]
