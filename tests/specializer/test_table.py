"""Which shapes recur, and which programs make room."""

import random

import pytest

from trtdsl.program.description import Description
from trtdsl.program.program import Program
from trtdsl.runtime.executor import Executor
from trtdsl.specializer.table import MAX_PROGRAMS, Slot, Table


def slot(table, name, uses, state="ready", size=100):
    program = Program(bytes(size), Description())
    made = Slot(((name,),), state, program, Executor(program) if state == "ready" else None)
    if state != "stored":
        table.slots[made.shapes] = made
    for _ in range(uses):
        table.count(made.shapes)
    return made


def test_old_calls_are_forgotten():
    table = Table(100)
    assert [table.count("a") for _ in range(3)] == [1, 2, 3]
    for other in range(100_000):
        table.count(other)
    assert table.count("a") == 1
    assert len(table._uses) <= 1024


def test_the_least_used_go_first_and_only_for_a_shape_that_is_used_far_more():
    table = Table(100)
    busy, idle, middle = slot(table, 1, 50), slot(table, 2, 2), slot(table, 3, 10)
    assert table.room_for(slot(table, 4, 3, "stored"), 400) == []
    assert table.room_for(slot(table, 5, 3, "stored"), 300) is None
    assert table.room_for(slot(table, 6, 80, "stored"), 300) == [idle]
    assert table.room_for(slot(table, 7, 80, "stored", 200), 300) == [idle, middle]
    asked = slot(table, 8, 80, "stored", 300)
    assert table.room_for(asked, 300) is None
    asked.is_asked_for = True
    assert table.room_for(asked, 300) == table.room_for(None, 0) == [idle, middle, busy]
    assert table.room_for(asked, 299) is None


@pytest.mark.parametrize(("sizes", "burst"), [(30, 1), (100, 1), (300, 1), (300, 10)])
def test_many_shapes_that_all_recur_do_not_keep_displacing_each_other(sizes, burst):
    table, draw, displaced = Table(100), random.Random(0), 0
    for name in (name for _ in range(20_000 // burst) for name in [draw.randrange(sizes)] * burst):
        new = slot(table, name, 1, "stored")
        if new.shapes not in table.slots and (leaving := table.room_for(new, 10**9)) is not None:
            slot(table, name, 0)
            displaced += len([table.slots.pop(each.shapes) for each in leaving])
    assert len(table.slots) == MAX_PROGRAMS
    assert displaced <= 8


def test_the_queue_and_the_store_are_bounded():
    table = Table(100)
    for name in range(MAX_PROGRAMS):
        slot(table, name, 3, "queued")
    assert table.room_for(slot(table, 99, 500, "stored"), 10**9) is None
    for each in table.slots.values():
        each.state = "stored"
    table.slots[((99,),)] = Slot(((99,),), "stored")
    table.trim()
    assert len(table.slots) == MAX_PROGRAMS
    assert ((99,),) in table.slots
