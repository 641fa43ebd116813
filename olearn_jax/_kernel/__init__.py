"""A compiler from the jaxpr of one run to a native loop.

Its vectors hold an element of each of several runs, or else neighbouring elements of one run.

A jaxpr passes through these files in order. None of them knows about learners.

    lowering.py      walks the jaxpr, and applies a rule to each primitive. The rules are in
                     elementwise.py, maths.py, indexing.py, reducing.py and routines.py.
    graph.py         holds the result, in the few simple operations of nodes.py.
    finite.py        leaves out the guards against inf and NaN, for as long as none is needed.
    schedule.py      finds what varies among the lanes, and groups the arrays into fused passes.
    backlog.py       puts off the updates of matrices that few turns read, and shortcuts.py gives
                     a pass a shorter version for the turns that skip a branch.
    nests.py         shapes the loops of a pass, and costs.py estimates their cycles.
    emit.py          writes the schedule as LLVM's text, with passes.py, memory.py, assembly.py
                     and masks.py.
    cpu.py           compiles that text and calls it.

kernel.py caches the result, and program.py joins several kernels and gives them memory.

On a GPU a run is a thread. threads.py joins a program's kernels in one function, ptx.py compiles
that, and cuda.py launches it.
"""
