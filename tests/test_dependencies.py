"""The private parts of libraries that nnkit uses. Check each before raising its version bound."""

import importlib.metadata
import sqlite3
import tomllib
from pathlib import Path

import flatbuffers
import networkx as nx
import pyopencl as cl
import pytest
import tflite
from flatbuffers.table import Table
from packaging.requirements import Requirement
from pyopencl import invoker

from nnkit.backends.opencl.cache import kernel_of
from nnkit.backends.opencl.device import build, default_context
from tests.support.graphs import random_network
from tests.support.tflite_files import small_network

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]


@pytest.mark.parametrize("library", ["flatbuffers", "networkx", "pyopencl", "tflite"])
def test_a_library_has_an_upper_bound_that_admits_the_tested_version(library):
    [versions] = (
        x.specifier for x in map(Requirement, PROJECT["dependencies"]) if x.name == library
    )
    assert "<" in {bound.operator for bound in versions}
    assert importlib.metadata.version(library) in versions


@pytest.mark.parametrize("seed", range(3))
def test_networkx_reads_what_a_graph_writes_into_node_succ_and_pred(seed):
    graph, expected = random_network(seed).graph.copy(), nx.MultiDiGraph()
    expected.add_nodes_from(value.name for value in graph.values)
    for node in graph.nodes:
        expected.add_edges_from((x, node.id, port) for port, x in enumerate(node.inputs) if x)
        expected.add_edges_from((node.id, y, port) for port, y in enumerate(node.outputs))
    view = graph.view()
    assert set(view.nodes) == set(expected.nodes)
    assert set(view.out_edges) == set(view.in_edges) == set(expected.edges)
    assert view.nodes[graph.nodes[0].id]["record"] is graph.nodes[0]


def test_pyopencl_reads_its_no_cache_flag_each_time_it_makes_a_kernel(opencl, monkeypatch):
    class DamagedCache:
        def __getitem__(self, key):
            raise sqlite3.DatabaseError

    program = build(default_context(), "kernel void zero(global float* y) { *y = 0; }")
    monkeypatch.setattr(cl, "_PYOPENCL_NO_CACHE", False)
    monkeypatch.setattr(invoker, "invoker_cache", DamagedCache(), raising=False)
    with pytest.raises(sqlite3.DatabaseError):
        cl.Kernel(program, "zero")
    assert kernel_of(program, "zero").function_name == "zero"


def test_a_tflite_table_keeps_its_flatbuffer_table_in_tab():
    assert isinstance(tflite.Model.GetRootAs(small_network())._tab, Table)


def test_a_flatbuffers_builder_has_a_slot_for_each_field_in_current_vtable():
    builder = flatbuffers.Builder()
    builder.StartObject(5)
    assert len(builder.current_vtable) == 5
