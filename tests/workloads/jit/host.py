"""Runs guests under Wasmtime. Usage: host.py MODE [GUEST]"""

import ctypes
import os
import sys
import time
import zlib

import wasmtime

mode = sys.argv[1]
config = wasmtime.Config()
if mode in ("perfmap", "jitdump"):
    # The bindings know only one of the strategies of the C API.
    strategy = {"jitdump": 1, "perfmap": 3}[mode]
    wasmtime._ffi.wasmtime_config_profiler_set(config.ptr(), ctypes.c_uint8(strategy))
engine = wasmtime.Engine(config)


def gate(number):
    if "GATED" in os.environ:
        print("gate", number, flush=True)
        sys.stdin.readline()


def run(module, seconds):
    with wasmtime.Store(engine) as store:
        work = wasmtime.Func(store, wasmtime.FuncType([], []), lambda: zlib.crc32(bytes(2_000_000)) and None)
        entry = wasmtime.Instance(store, module, [work] * len(module.imports)).exports(store)["run"]
        end = time.thread_time() + seconds
        while time.thread_time() < end:
            entry(store)


def spinner(name, depth):
    """Modules of one size, which can be told apart by how deep they recurse."""
    return f"""(module
      (func (export "run") (call ${name} (i32.const {depth})))
      (func ${name} (param $depth i32) (local $n i32)
        (if (local.get $depth) (then (call ${name} (i32.sub (local.get $depth) (i32.const 1))) (return)))
        (local.set $n (i32.const 1000000))
        (loop $again (br_if $again (local.tee $n (i32.sub (local.get $n) (i32.const 1)))))))"""


if mode == "swap":
    gate(1)
    for seconds, rounds in (0.3, 2), (0.002, 60):
        for _ in range(rounds):
            for name, depth in ("one", 0), ("two", 1):
                with wasmtime.Module(engine, spinner(name, depth)) as module:
                    run(module, seconds)
    sys.exit()

with open(sys.argv[2], "rb") as source:
    module = wasmtime.Module(engine, source.read())
if mode == "precompiled":
    with open("guest.cwasm", "wb") as out:
        out.write(module.serialize())
    module = wasmtime.Module.deserialize_file(engine, "guest.cwasm")
gate(1)
run(module, 1)
