"""As a script: a sweep through NVIDIA's real bindings, to a libcuda that is the simulated card.

That shows what the driver's C functions receive, by the signatures of cuda.h.
"""

import ctypes
import pathlib
import subprocess
import tempfile
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_uint64

import numpy as np
import xarray as xr

import olearn_jax as ol
from olearn_jax._engine import devices
from olearn_jax._kernel import cuda
from tests.simulated_card import SimulatedDriver

_SOURCE = """
void *(*find)(const char *);
int cuGetProcAddress_v2(const char *name, void **function, int version, long flags, int *status) {
    return (*function = find(name)) ? 0 : 500;
}
"""
_HANDLE = c_uint64
# What each function writes, and what it takes after that.
_SIGNATURES = {
    "cuInit": (None, [c_uint]),
    "cuDeviceGet": (c_int, [c_int]),
    "cuDevicePrimaryCtxRetain": (_HANDLE, [c_int]),
    "cuCtxPushCurrent": (None, [_HANDLE]),
    "cuCtxPopCurrent": (_HANDLE, []),
    "cuModuleLoadDataEx": (_HANDLE, [c_char_p, c_uint, _HANDLE, _HANDLE]),
    "cuModuleGetFunction": (_HANDLE, [_HANDLE, c_char_p]),
    "cuModuleUnload": (None, [_HANDLE]),
    "cuMemAlloc": (_HANDLE, [c_size_t]),
    "cuMemFree": (None, [_HANDLE]),
    "cuMemcpyHtoD": (None, [_HANDLE, _HANDLE, c_size_t]),
    "cuMemcpyDtoH": (None, [_HANDLE, _HANDLE, c_size_t]),
    "cuLaunchKernel": (None, [_HANDLE, *[c_uint] * 7, _HANDLE, POINTER(_HANDLE), _HANDLE]),
    "cuStreamSynchronize": (None, [_HANDLE]),
}


def in_c(card, name, written, taken):
    def call(*arguments):
        given = list(arguments[written is not None :])
        if name == "cuModuleLoadDataEx":
            given[0] += b"\0"
        if name == "cuLaunchKernel":
            kinds = enumerate([_HANDLE, c_int, c_int, c_int])
            given[-2] = [kind.from_address(given[-2][n]).value for n, kind in kinds], None
        status, *results = getattr(card, name)(*given)
        if written is not None:
            arguments[0][0] = results[0]
        return int(status)

    return ctypes.CFUNCTYPE(c_int, *[POINTER(written)] if written else [], *taken)(call)


if __name__ == "__main__":
    card = SimulatedDriver()
    functions = {name.encode(): in_c(card, name, *x) for name, x in _SIGNATURES.items()}
    with tempfile.TemporaryDirectory() as folder:
        pathlib.Path(folder, "cuda.c").write_text(_SOURCE)
        command = "cc -shared -fPIC -Wl,-soname,libcuda.so.1 cuda.c -o libcuda.so.1"
        subprocess.run(command.split(), cwd=folder, check=True)
        game = ol.Hedge(ol.grid([0.1, 1])), np.random.default_rng(0).random((40, 300, 3))
        expected, library = ol.sweep(*game), ctypes.CDLL(f"{folder}/libcuda.so.1")

        @ctypes.CFUNCTYPE(ctypes.c_void_p, c_char_p)
        def find(name):
            return ctypes.cast(functions.get(name), ctypes.c_void_p).value

        ctypes.c_void_p.in_dll(library, "find").value = ctypes.cast(find, ctypes.c_void_p).value
        devices.platform, cuda.ptx_of = lambda: "gpu", card.text_of
        cuda.capability_of = lambda device: 9.0
        xr.testing.assert_allclose(ol.sweep(*game, engine="kernel"), expected, atol=1e-9)
    assert card.launches and not card.memory
