// Writes its own CPU and heap profiles, with Go's profiler, to the two files named.
package main

import (
	"context"
	"os"
	"runtime"
	"runtime/pprof"
	"syscall"
)

var sink int
var kept [][]byte

//go:noinline
func spin() {
	for usage := (syscall.Rusage{}); usage.Utime.Nano() < 400e6; syscall.Getrusage(0, &usage) {
		for i := 0; i < 5e6; i++ {
			sink += i
		}
	}
}

func inlined() { spin() }

//go:noinline
func work(context.Context) { inlined() }

//go:noinline
func hoard() { kept = append(kept, make([]byte, 1<<20)) }

func create(path string) *os.File {
	file, err := os.Create(path)
	if err != nil {
		panic(err)
	}
	return file
}

func main() {
	pprof.StartCPUProfile(create(os.Args[1]))
	pprof.Do(context.Background(), pprof.Labels("tenant", "blue"), work)
	pprof.StopCPUProfile()

	runtime.MemProfileRate = 1
	kept = make([][]byte, 0, 3)
	for i := 0; i < 3; i++ {
		hoard()
	}
	runtime.GC()
	runtime.GC()
	pprof.WriteHeapProfile(create(os.Args[2]))
}
