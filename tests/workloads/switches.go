// Spends its time where the Go runtime changes stacks. The argument says where.
package main

/*
#include <time.h>

extern void calledBack(void);
__attribute__((weak, noipa)) void through_c(void) { calledBack(); __asm__ volatile(""); }
*/
import "C"

import (
	"os"
	"runtime"
	"syscall"
	"time"
)

var sink int

// Has no frame. It is long enough to get its share of samples, wherever a CPU lets interrupts land.
//
//go:noinline
func leaf(n int) int {
	for i := 0; i < 6; i++ {
		n = n*n + 1
	}
	return n
}

// Is mostly prologue and epilogue.
//
//go:noinline
func thin(n int) int { return leaf(n) + 1 }

//go:noinline
func calls() {
	for i := 0; i < 1000000; i++ {
		sink += thin(i)
	}
}

//export calledBack
func calledBack() { calls() }

//go:noinline
func callback() { C.through_c() }

//go:noinline
func clock() {
	for i := 0; i < 20000; i++ {
		sink += time.Now().Nanosecond()
	}
}

// Reads the statistics on the system stack.
//
//go:noinline
func statistics() {
	var stats runtime.MemStats
	for i := 0; i < 200; i++ {
		runtime.ReadMemStats(&stats)
	}
}

//go:noinline
func yield() {
	for i := 0; i < 10000; i++ {
		runtime.Gosched()
	}
}

//go:noinline
func signals() {
	runtime.LockOSThread()
	for i := 0; i < 1000; i++ {
		syscall.Tgkill(syscall.Getpid(), syscall.Gettid(), syscall.SIGURG)
	}
}

func main() {
	work := map[string]func(){
		"calls": calls, "callback": callback, "clock": clock,
		"statistics": statistics, "yield": yield, "signals": signals,
	}[os.Args[1]]
	if os.Getenv("GATED") != "" {
		os.Stdout.WriteString("gate 1\n")
		os.Stdin.Read(make([]byte, 1))
	}
	microseconds := C.clock_t(1000000)
	if os.Args[1] == "signals" {
		microseconds *= 5 // The kernel takes nearly all of it, and the handler a fiftieth.
	}
	for C.clock() < microseconds {
		work()
	}
}
